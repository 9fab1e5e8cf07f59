//! Takes a node out of service, and puts its job back in the queue. Nothing here resumes a node.

use preflight_core::model::finding::Finding;
use wire::{step::Step, text::printable};

use crate::{controller, controller::Job};

/// Drains the node of `step` for `finding`. A node that is out already keeps its reason.
pub fn drain(step: &Step, finding: &Finding) -> Result<(), String> {
    let states = controller::run(
        step,
        "sinfo",
        &[
            "--noheader",
            "--all",
            "--Node",
            "--nodes",
            &step.node,
            "--Format=StateComplete:\x1e",
        ],
    )?;
    let states = String::from_utf8_lossy(&states).to_lowercase();
    if !states.contains('\x1e') {
        return Err(format!("Slurm lists no node called {}", step.node));
    }
    if states
        .split(|character: char| !character.is_alphabetic() && character != '_')
        .any(|word| ["drain", "down", "fail"].contains(&word))
    {
        return Ok(());
    }
    let reason = printable(
        &format!(
            "Reason=gpu-preflight: {}: {}",
            finding.code, finding.message
        ),
        200,
    );
    controller::run(
        step,
        "scontrol",
        &[
            "update",
            &format!("NodeName={}", step.node),
            "State=DRAIN",
            &reason,
        ],
    )
    .map(drop)
}

/// Slurm refuses this for a job of srun or salloc, and for one with `--no-requeue`.
pub fn requeue(step: &Step) -> Result<(), String> {
    let look_up =
        |column: &str| Job::look_up(step, column)?.ok_or_else(|| "it has ended".to_owned());
    let job = look_up("TimeUsed")?;
    // Another node's prolog runs at the script's first srun there, which can be hours of work
    // later.
    let is_in_first_minute = job.value.starts_with("0:");
    if !is_in_first_minute && look_up("BatchHost")?.value != step.node {
        return Err("its script is under way".to_owned());
    }
    // Slurm requeues a heterogeneous job only as a whole, by its leader's plain id.
    let address = job.address.split('+').next().unwrap_or_default();
    controller::run(step, "scontrol", &["requeue", address]).map(drop)
}
