//! `selftest`: whether the real driver does what the checks predict. It creates no context and
//! changes nothing.

use std::path::{Path, PathBuf};

use preflight_core::{
    checks,
    model::{
        environment::Environment,
        selftest::{Agreement, Comparison, Observations, SCHEMA},
    },
};
use serde::Serialize;
use wire::text::printable;

use super::{Status, json, print, saved};
use crate::selftest;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a report that can be shared: it names no host or user, and its UUIDs are made up
    #[arg(long)]
    json: bool,
    /// Try this CUDA_VISIBLE_DEVICES instead of the usual masks; it can be given many times
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, conflicts_with_all = ["json", "from"])]
    mask: Vec<String>,
    /// Compare with a report that --json wrote, instead of this machine's driver; - is stdin
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    observations: &'a Observations,
    comparisons: &'a [Comparison],
}

pub fn run(arguments: &Arguments) -> Status {
    let observations = match &arguments.from {
        Some(path) => load(path).map_err(|cause| format!("{}: {cause}", path.display()))?,
        None => observe(arguments)?,
    };
    let comparisons = checks::selftest::compare(&observations);
    if arguments.json {
        print(&json(
            &Report {
                observations: &observations,
                comparisons: &comparisons,
            },
            true,
        )?)?;
    } else {
        print(&(heading(&observations) + &table(&comparisons) + &conclusion(&comparisons)))?;
    }
    Ok(count(&comparisons, Agreement::Differs) > 0)
}

fn observe(arguments: &Arguments) -> Result<Observations, String> {
    let environment = Environment::of_this_process();
    let in_job = host::step::current(&environment).is_some();
    let mut observations = selftest::observe(&environment, &arguments.mask, in_job)?;
    if arguments.json {
        selftest::anonymise(&mut observations);
    }
    Ok(observations)
}

fn load(path: &Path) -> Result<Observations, String> {
    let observations: Observations = saved(path, "selftest --json")?;
    if observations.schema > SCHEMA {
        return Err(format!(
            "its schema is {}, and this gpu-preflight reads {SCHEMA}",
            observations.schema
        ));
    }
    if observations.trials.is_empty() {
        return Err("it has no trial of cuInit".to_owned());
    }
    Ok(observations)
}

fn count(comparisons: &[Comparison], verdict: Agreement) -> usize {
    comparisons
        .iter()
        .filter(|row| row.verdict == verdict)
        .count()
}

fn heading(observations: &Observations) -> String {
    let devices = &observations.devices;
    let slowest = observations
        .trials
        .iter()
        .map(|trial| trial.ms)
        .max()
        .unwrap_or_default();
    format!(
        "Driver {}. {} of {} GPUs can be opened {} a job, under cgroup v{}.\nNVML took {} ms, and \
         cuInit at most {slowest} ms. The order is PCI_BUS_ID unless a row gives another.\n\n",
        printable(devices.driver.as_deref().unwrap_or("unknown"), 40),
        devices.reachable().len(),
        devices.addresses.len(),
        if observations.in_job { "in" } else { "outside" },
        observations.cgroup_version,
        observations.nvml_ms,
    )
}

/// The question comes last, because a mask can be long.
fn table(comparisons: &[Comparison]) -> String {
    let mut rows = vec![["VERDICT", "PREDICTED", "THE DRIVER", "QUESTION"].map(str::to_owned)];
    for Comparison {
        question,
        predicted,
        observed,
        verdict,
    } in comparisons
    {
        let verdict = match verdict {
            Agreement::Agrees => "agrees",
            Agreement::Differs => "DIFFERS",
            Agreement::NotPredicted => "noted",
        };
        rows.push([verdict, predicted, observed, question].map(|cell| printable(cell, 300)));
    }
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or_default()
    };
    let (first, second, third) = (width(0), width(1), width(2));
    let line = |[verdict, predicted, observed, question]: &[String; 4]| {
        format!("{verdict:first$}  {predicted:second$}  {observed:third$}  {question}\n")
    };
    rows.iter().map(line).collect()
}

fn conclusion(comparisons: &[Comparison]) -> String {
    let [agree, differ, noted] = [
        Agreement::Agrees,
        Agreement::Differs,
        Agreement::NotPredicted,
    ]
    .map(|verdict| count(comparisons, verdict));
    let advice = match differ {
        0 => "",
        _ => {
            "If `gpu-preflight check --deep` finds no fault here, please report this with the \
             output of --json.\n"
        }
    };
    format!("\n{agree} agree, {differ} differ, and {noted} are not predicted.\n{advice}")
}
