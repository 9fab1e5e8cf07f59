//! Which GPUs are the task's own. Slurm's numbers are positions in its list, and not device
//! numbers.

use super::gpus;
use crate::model::{
    devices::{Access, DeviceFile, GpuId},
    facts::{Allocation, Facts},
    mask::Mask,
    record::Gpu,
    setup::{Entry, Gres},
};

#[derive(Debug, PartialEq)]
pub enum Ownership {
    /// Not in a job, so whatever can be reached may be used.
    Outside,
    NoGpus,
    Own {
        /// Empty if the task shares the step's GPUs, and which are its own is not known.
        task: Vec<GpuId>,
        /// Those that the task may choose among.
        step: Vec<GpuId>,
    },
    /// Fewer can be reached than were given. These files are at fault; none are named if their
    /// paths are not known.
    Short(Vec<DeviceFile>),
    Unknown(String),
}

fn own(minors: Vec<GpuId>) -> Ownership {
    Ownership::Own {
        task: minors.clone(),
        step: minors,
    }
}

fn unknown(cause: impl AsRef<str>) -> Ownership {
    Ownership::Unknown(format!(
        "which GPUs are the task's is unknown: {}",
        cause.as_ref()
    ))
}

pub fn of(facts: &Facts) -> Ownership {
    let (task, step, step_count) = match facts.allocation() {
        None => return Ownership::Outside,
        Some(Allocation::None) => return Ownership::NoGpus,
        Some(_) if facts.counts_agree() => return own(facts.devices.reachable()),
        Some(Allocation::Shared) => return shared(facts),
        Some(Allocation::Gpus {
            task,
            step,
            step_count,
        }) => (task, step, *step_count),
    };
    let Some(gres) = facts.setup.known().map(|setup| &setup.gres) else {
        return unknown("Slurm's configuration was not read");
    };
    if !gres.is_managed() {
        return unknown("gres.conf names no device files for this node");
    }
    let entries = |indexes: &[u32]| -> Option<Vec<&Entry>> {
        indexes
            .iter()
            .map(|index| gres.entries.get(*index as usize).filter(|_| gres.ordered))
            .collect()
    };
    let by_position = entries(task).zip(entries(step));
    if gres.ordered && by_position.is_none() {
        return unknown("gres.conf lists fewer GPUs than Slurm has numbered");
    }
    if !is_nvidia(
        facts,
        gres,
        by_position.as_ref().map(|(_, step)| step.as_slice()),
    ) {
        return unknown("they are not known to be NVIDIA's");
    }

    let usable = facts.managed_and_reachable();
    let is_mig = facts.mask() == Some(Mask::Mig) || gres.entries.iter().any(Entry::is_mig);
    let is_bound = task.len() < step_count;
    match by_position {
        Some((task, step)) if facts.is_unconfined() => match blocked(&task) {
            blocked if blocked.is_empty() => Ownership::Own {
                task: minors(&task),
                step: minors(&step),
            },
            blocked => Ownership::Short(blocked),
        },
        // Several instances may share one card.
        _ if usable.len() < if is_mig { 1 } else { task.len() } => short(
            facts,
            by_position
                .filter(|(_, step)| step.len() == step_count)
                .map(|(_, step)| blocked(&step)),
            is_bound,
        ),
        _ if usable.len() <= task.len() => own(usable),
        _ if usable.len() == step_count => Ownership::Own {
            task: by_position
                .map(|(task, _)| minors(&task))
                .unwrap_or_default(),
            step: usable,
        },
        _ if facts.is_unconfined() => {
            unknown("no cgroup confines it, and AutoDetect hides Slurm's order")
        }
        _ => unknown(format!(
            "it was given {} and can open {}",
            gpus(task.len()),
            usable.len()
        )),
    }
}

fn is_nvidia(facts: &Facts, gres: &Gres, allocated: Option<&[&Entry]>) -> bool {
    match allocated {
        Some(entries) => entries.iter().all(|entry| entry.minor().is_some()),
        None => gres.is_all_nvidia(facts.devices.has_nvidia()),
    }
}

/// Under a cgroup the reachable parents are the job's.
fn shared(facts: &Facts) -> Ownership {
    let usable = facts.managed_and_reachable();
    let is_confined = facts
        .setup
        .known()
        .is_some_and(|setup| setup.confined && setup.gres.is_managed());
    let is_listed = facts
        .setup
        .known()
        .is_some_and(|setup| !setup.gres.entries.is_empty());
    // Another vendor's driver kept the count from settling it, and may be for integrated graphics.
    let is_only_nvidia =
        facts.devices.other_vendor && !facts.may_hold_other_vendors_gpus() && usable.len() == 1;
    if is_confined && (is_listed || is_only_nvidia) && !usable.is_empty() {
        own(usable)
    } else {
        unknown("it has a share of a GPU")
    }
}

/// `suspects` are the step's files that cannot be opened, if the step's files are known.
fn short(facts: &Facts, suspects: Option<Vec<DeviceFile>>, is_bound: bool) -> Ownership {
    let is_exact = suspects.is_some();
    let suspects = suspects.unwrap_or_else(|| facts.devices.gpus.clone());
    let (by_cgroup, others): (Vec<_>, Vec<_>) = suspects
        .into_iter()
        .filter(|file| file.access != Access::Reachable)
        .partition(|file| file.access == Access::DeniedByCgroup);
    let nodes_are_missing = facts.devices.lacks_nodes() || facts.devices.gpus.is_empty();
    if !others.is_empty() || (!is_exact && nodes_are_missing) {
        Ownership::Short(others)
    } else if !by_cgroup.is_empty()
        && (facts.devices.reachable().is_empty() || (is_exact && !is_bound))
    {
        Ownership::Short(by_cgroup)
    } else {
        // A sibling's GPU is denied too, and instances of MIG share a card.
        unknown("it can open fewer than it was given")
    }
}

fn blocked(entries: &[&Entry]) -> Vec<DeviceFile> {
    let mut files: Vec<DeviceFile> = Vec::new();
    for file in entries.iter().flat_map(|entry| &entry.0) {
        if file.access != Access::Reachable && !files.contains(file) {
            files.push(file.clone());
        }
    }
    files
}

fn minors(entries: &[&Entry]) -> Vec<GpuId> {
    let mut minors: Vec<GpuId> = entries.iter().filter_map(|entry| entry.minor()).collect();
    minors.sort_unstable();
    minors.dedup();
    minors
}

/// The step's GPUs on this node, for its record.
pub fn describe(facts: &Facts) -> Vec<Gpu> {
    let gpu = |minor: &GpuId| {
        let card = facts
            .known_cards()
            .find(|card| card.minor == *minor)
            .cloned()
            .unwrap_or_default();
        Gpu {
            index: None,
            device: Some(minor.to_string()),
            uuid: card.uuid,
            model: card.model,
        }
    };
    match (of(facts), facts.allocation()) {
        (Ownership::Outside, _) => facts.devices.reachable().iter().map(gpu).collect(),
        (Ownership::Own { step, .. }, Some(Allocation::Shared)) => step.iter().map(gpu).collect(),
        (Ownership::Own { step, .. }, Some(Allocation::Gpus { step_count, .. }))
            if step.len() == *step_count =>
        {
            step.iter().map(gpu).collect()
        }
        (_, Some(Allocation::Gpus { step, .. })) => step
            .iter()
            .map(|index| Gpu {
                index: Some(*index),
                ..Gpu::default()
            })
            .collect(),
        (_, Some(Allocation::Shared)) => vec![Gpu::default()],
        (_, Some(Allocation::None) | None) => Vec::new(),
    }
}
