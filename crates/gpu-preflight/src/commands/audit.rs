//! `audit`: the causes in this node's Slurm configuration and this install, before any job meets
//! them.

use std::time::SystemTime;

use preflight_core::{
    checks,
    code::Severity,
    model::{
        audit::{Survey, release::Release},
        environment::Environment,
        finding::Finding,
        record::{SCHEMA, Verdict},
    },
};
use serde_json::json;

use super::{Status, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the findings and their changes as JSON
    #[arg(long)]
    json: bool,
    /// Also say whether the installed plugin will load on this Slurm, such as 26.05
    #[arg(long, value_name = "VERSION")]
    slurm: Option<Release>,
    /// Slurm's name for this machine, if slurm.conf does not lead from the host name to it
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

pub fn run(arguments: &Arguments) -> Status {
    let slurm_conf = host::step::slurm_conf(&Environment::of_this_process());
    let survey =
        crate::audit::survey::survey(&slurm_conf, arguments.node.as_deref()).map_err(|cause| {
            format!("Slurm's configuration cannot be read: {cause}; SLURM_CONF can name another")
        })?;
    let survey = Survey {
        upgrade: arguments.slurm,
        ..survey
    };
    let advice = checks::audit::run(&survey);
    let findings: Vec<Finding> = advice.iter().map(|advice| advice.finding.clone()).collect();
    let verdict = Verdict::of(&findings);
    print(&if arguments.json {
        let mpi: Vec<_> = survey
            .mpi
            .iter()
            .map(|plugin| json!({"name": plugin.name, "loads": plugin.failure.is_none()}))
            .collect();
        let audit = json!({
            "schema": SCHEMA,
            "time": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            "version": env!("CARGO_PKG_VERSION"),
            "node": survey.node,
            "slurm_conf": survey.slurm_conf,
            "slurm": survey.release.map(|release| release.to_string()),
            "upgrade": survey.upgrade.map(|release| json!({"slurm": release.to_string(), "loads": survey.loads_after_upgrade()})),
            "mpi_plugins": mpi,
            "verdict": verdict,
            "findings": advice,
        });
        super::json(&audit, true)?
    } else {
        crate::audit::text::text(&survey, verdict, &advice)
    })?;
    Ok(findings
        .iter()
        .any(|finding| finding.stands_as(Severity::Error)))
}
