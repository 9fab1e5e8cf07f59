//! An audit as people read it: what was looked at, then each finding with its lines to change.

use preflight_core::{
    message,
    model::{
        audit::{
            Survey,
            change::{Advice, Change},
        },
        record::Verdict,
    },
};
use wire::text::printable;

const LONGEST: usize = 4000;

pub fn text(survey: &Survey, verdict: Verdict, advice: &[Advice]) -> String {
    let mut lines = vec![format!(
        "gpu-preflight: {verdict} on {} (audit of {})",
        survey.node, survey.slurm_conf
    )];
    lines.extend(survey.release.map(|release| format!("  slurm: {release}")));
    lines.push(match &survey.gpus {
        Some(gpus) => format!(
            "  gpus: {} of NVIDIA's, {}",
            gpus.present.len(),
            if gpus.confined {
                "confined"
            } else {
                "not confined"
            }
        ),
        None => "  gpus: not checked; run audit on each kind of compute node too".to_owned(),
    });
    let loading: Vec<&str> = survey
        .mpi
        .iter()
        .filter(|plugin| plugin.failure.is_none())
        .map(|plugin| &*plugin.name)
        .collect();
    lines.extend(
        (!loading.is_empty()).then(|| format!("  mpi plugins that load: {}", loading.join(", "))),
    );
    if let (Some(release), Some(stack), Some(loads)) =
        (survey.upgrade, &survey.stack, survey.loads_after_upgrade())
    {
        lines.push(format!(
            "  upgrade: {} will {}load on Slurm {release}",
            stack.library,
            if loads { "" } else { "not " }
        ));
    }
    let finding = |advice: &Advice| {
        let changes: Vec<String> = advice.changes.iter().flat_map(change).collect();
        format!(
            "\n{}{}",
            message::finding(&advice.finding, &survey.node),
            joined(&changes)
        )
    };
    joined(&lines) + &advice.iter().map(finding).collect::<String>()
}

fn joined(lines: &[String]) -> String {
    lines
        .iter()
        .map(|line| printable(line, LONGEST) + "\n")
        .collect()
}

fn change(change: &Change) -> Vec<String> {
    match change {
        Change::Edit { place, to } => {
            let old = place.line.map(|_| format!("    - {}", place.text));
            let heading = format!(
                "  {}: {place}",
                if old.is_some() { "change" } else { "add to" }
            );
            [heading]
                .into_iter()
                .chain(old)
                .chain(to.iter().map(|line| format!("    + {line}")))
                .collect()
        }
        Change::Review(place) => [format!("  change: {place}")]
            .into_iter()
            .chain(place.line.map(|_| format!("      {}", place.text)))
            .collect(),
        Change::Run { command } => vec![format!("  run: {command}")],
    }
}
