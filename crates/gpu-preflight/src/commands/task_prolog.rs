//! `task-prolog`: the task's checks for a site without the plugin, or after its own TaskProlog has
//! changed the mask.
//!
//! Slurm reads `export` and `unset` lines from stdout, and kills the task if the status is not 0.

use std::path::PathBuf;

use host::{step::Place, syslog};
use preflight_core::{model::environment::Environment, moment::Moment};
use wire::{
    message::{Notice, Verdict},
    option::Mode,
    step::{Step, StepId},
};

use super::{Status, give_up, in_step, once::Once, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use this mode instead of the config's
    #[arg(long)]
    mode: Option<Mode>,
    /// Use this config instead of the usual one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Status {
    let environment = Environment::of_this_process();
    let mut step = match host::step::place(&environment) {
        Place::Step(step) => *step,
        Place::Outside => {
            return Ok(give_up(
                "task-prolog runs in a job's task, as Slurm's TaskProlog",
            ));
        }
        Place::Unknown(doubt) => {
            syslog::trouble(None, &format!("a task was not checked: {doubt}"));
            return Ok(false);
        }
    };
    // slurmstepd has just written a batch step's partition, and nothing of the user's has run
    // since.
    if step.id == StepId::Batch && step.partition.is_none() {
        step.partition = environment.text("SLURM_JOB_PARTITION");
    }
    step.site_mode = arguments.mode.or(step.site_mode);
    step.config = arguments.config.clone().or(step.config);
    let step = host::plugstack::applied_to(step);
    let once = Once::open(&step);
    // Slurm does not tell a TaskProlog what the task will run.
    match in_step::ask(&step, Moment::TaskProlog, &[], &environment) {
        Ok(verdict) => Ok(carry_out(&verdict, &step, &once)),
        Err(cause) => {
            if once.is_first(true, "trouble") {
                syslog::trouble(Some(step.job), &format!("not checked: {cause}"));
            }
            Ok(false)
        }
    }
}

/// True if the task is to stop.
fn carry_out(verdict: &Verdict, step: &Step, once: &Once) -> bool {
    if verdict.stop && !once.is_first(false, "stop") {
        return true;
    }
    let mut orders = String::new();
    for (name, value) in &verdict.edits {
        orders += &match value {
            Some(value) => format!("export {name}={value}\n"),
            None => format!("unset {name}\n"),
        };
    }
    let is_first = |notice: &&Notice| once.is_first(notice.per_job, &notice.key);
    // A TaskProlog cannot reach the task's stderr. `print` goes to its stdout.
    for line in verdict
        .messages
        .iter()
        .filter(is_first)
        .flat_map(|message| message.text.lines())
    {
        orders += &format!("print {line}\n");
    }
    let _ = print(&orders);
    if let Some(report) = verdict.report.as_ref().filter(is_first) {
        in_step::record(&report.text, step, once);
    }
    if verdict.stop {
        let _ = root::controller::cancel_peers(step);
    }
    verdict.stop
}
