//! Whether `CUDA_VISIBLE_DEVICES` leads CUDA to the task's own GPUs.

use super::{
    gpus, numbering,
    numbering::{Selection, is_in_pci_order, select, uses_mps},
    ownership::Ownership,
};
use crate::{
    code::Code,
    model::{
        devices::{GpuId, Standing, paths},
        facts::{Allocation, Facts},
        finding::{Edit, Finding},
        mask::{Mask, ORDER, PCI_ORDER, VARIABLE, WRITTEN},
    },
};

/// Whether the process has NVIDIA's GPUs to choose among. The mask of a job on another vendor's is
/// not CUDA's.
pub fn is_cudas_concern(facts: &Facts, ownership: &Ownership) -> bool {
    match ownership {
        Ownership::NoGpus | Ownership::Short(_) => false,
        Ownership::Unknown(_) if facts.may_hold_other_vendors_gpus() => false,
        _ => !facts.devices.reachable().is_empty(),
    }
}

pub fn selection(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let usable = numbering::usable(facts);
    let (task, step) = match ownership {
        Ownership::Own { task, step } => (task.as_slice(), Some(step.as_slice())),
        _ => (&[][..], None),
    };
    // No mask can lead to a card that CUDA passes over. That card's own fault is the thing to tell.
    let lacks_own_card = usable.is_empty() || task.iter().any(|minor| !usable.contains(minor));
    if !is_cudas_concern(facts, ownership) || lacks_own_card {
        return None;
    }
    // Only where there are others to choose does it matter which ones the mask selects.
    let allowed = step.filter(|step| usable.iter().any(|minor| !step.contains(minor)));

    let finding = match facts.mask() {
        Some(Mask::Hidden | Mask::Mig) => return None,
        Some(Mask::Uuids(_)) if facts.mask_is_slurms() => return None,
        Some(mask) if facts.mask_is_slurms() => return order(facts, &mask, allowed?),
        Some(mask) => mismatch(facts, &mask, allowed).or_else(|| outgrown(facts, &mask, task))?,
        None => missing(facts, &usable, allowed?),
    };
    Some(if finding.code == Code::CheckIncomplete {
        finding
    } else {
        completed(finding, facts, task)
    })
}

/// A card that gres.conf leaves out may be left out because it is broken, unless it has been seen
/// to work.
fn may_be_broken(facts: &Facts, minor: GpuId) -> bool {
    let is_counted = facts
        .known_cards()
        .any(|card| card.minor == minor && card.standing == Standing::Counted);
    !is_counted && !facts.managed_and_reachable().contains(&minor)
}

fn may_be_skipped(minors: &[GpuId]) -> String {
    format!("whether CUDA counts {} is not known", paths(minors))
}

fn setting(facts: &Facts) -> String {
    format!(
        "{VARIABLE}={}",
        wire::text::printable(facts.variable(VARIABLE).unwrap_or_default(), 200)
    )
}

fn undecided(facts: &Facts, cause: &str) -> Finding {
    Finding::incomplete(format!(
        "what {} selects is unknown: {cause}",
        setting(facts)
    ))
}

fn mismatch(facts: &Facts, mask: &Mask, allowed: Option<&[GpuId]>) -> Option<Finding> {
    let count = numbering::usable(facts).len();
    let strangers: Vec<GpuId> = match select(facts, mask, allowed.is_some()) {
        Selection::Something => return None,
        Selection::Unknown(cause) => return Some(undecided(facts, cause)),
        Selection::Nothing => {
            let numbers = if count == 1 {
                "0".to_owned()
            } else {
                format!("0 to {}", count - 1)
            };
            let verb = if count == facts.devices.reachable().len() {
                "open"
            } else {
                "use"
            };
            let evidence = format!(
                "this process can {verb} {}, which CUDA numbers {numbers}",
                gpus(count)
            );
            return Some(
                Finding::new(
                    Code::MaskMismatch,
                    format!("{} selects no GPU", setting(facts)),
                )
                .evidence([evidence]),
            );
        }
        Selection::Cards(minors) => {
            let allowed = allowed?;
            minors
                .into_iter()
                .filter(|minor| !allowed.contains(minor))
                .collect()
        }
    };
    let own = allowed?;
    let mut doubts: Vec<GpuId> = strangers
        .iter()
        .copied()
        .filter(|minor| may_be_broken(facts, *minor))
        .collect();
    if matches!(mask, Mask::Indexes(_)) {
        doubts.extend(
            numbering::doubts_up_to(facts, own)
                .into_iter()
                .filter(|minor| !own.contains(minor)),
        );
        doubts.sort_unstable();
        doubts.dedup();
    }
    if !doubts.is_empty() {
        return Some(undecided(facts, &may_be_skipped(&doubts)));
    }
    if strangers.is_empty() {
        return None;
    }
    if matches!(facts.allocation(), Some(Allocation::Gpus { step, step_count, .. }) if step.len() < *step_count && facts.is_unconfined())
    {
        return Some(undecided(
            facts,
            "the GPUs of the step's other tasks are not known",
        ));
    }
    let managed = facts.managed_and_reachable();
    let unlisted: Vec<GpuId> = strangers
        .iter()
        .copied()
        .filter(|minor| !managed.contains(minor))
        .collect();
    let why = (!unlisted.is_empty()).then(|| {
        format!(
            "gres.conf leaves out {}, so Slurm does not hide it",
            paths(&unlisted)
        )
    });
    let message = format!(
        "{} selects {}, which this job was not given",
        setting(facts),
        paths(&strangers)
    );
    // Cards of one model do come in PCI order, but NVIDIA does not promise it.
    let provisional = matches!(mask, Mask::Indexes(_)) && !is_in_pci_order(facts);
    Some(Finding {
        provisional,
        ..Finding::new(Code::MaskMismatch, message).evidence(why)
    })
}

/// A mask that we wrote for an outer step with fewer GPUs. The same mask from the user would be
/// their choice.
fn outgrown(facts: &Facts, mask: &Mask, task: &[GpuId]) -> Option<Finding> {
    let Mask::Indexes(indexes) = mask else {
        return None;
    };
    if facts.variable(WRITTEN) != facts.variable(VARIABLE) || indexes.len() >= task.len() {
        return None;
    }
    let message = format!(
        "{} was set for an outer step, and leaves out some of this task's GPUs",
        setting(facts)
    );
    Some(Finding {
        provisional: true,
        ..Finding::new(Code::MaskMismatch, message)
    })
}

fn missing(facts: &Facts, usable: &[GpuId], own: &[GpuId]) -> Finding {
    let strangers: Vec<GpuId> = usable
        .iter()
        .copied()
        .filter(|minor| !own.contains(minor))
        .collect();
    if strangers.iter().all(|minor| may_be_broken(facts, *minor)) {
        return Finding::incomplete(format!(
            "{VARIABLE} is not set, and {}",
            may_be_skipped(&strangers)
        ));
    }
    if uses_mps(facts) {
        return Finding::incomplete(format!(
            "{VARIABLE} is not set, and an MPS daemon decides which GPUs are used"
        ));
    }
    Finding::new(
        Code::MaskMissing,
        format!("{VARIABLE} is not set, and this task can open GPUs that are not its own"),
    )
    .evidence([format!("it can open {}", paths(usable))])
}

fn order(facts: &Facts, mask: &Mask, allowed: &[GpuId]) -> Option<Finding> {
    facts.task.as_ref().filter(|task| task.first_on_node)?;
    // This is about the site's configuration, so every card that Slurm hands out is taken to work.
    let mut doubts = numbering::doubts_up_to(facts, allowed);
    doubts.retain(|minor| may_be_broken(facts, *minor));
    if !doubts.is_empty() {
        return Some(undecided(facts, &may_be_skipped(&doubts)));
    }
    let selected = match select(facts, mask, true) {
        Selection::Unknown(cause) => return Some(undecided(facts, cause)),
        Selection::Cards(minors) if minors.iter().any(|minor| !allowed.contains(minor)) => {
            paths(&minors)
        }
        Selection::Nothing => "no GPU".to_owned(),
        Selection::Cards(_) | Selection::Something => return None,
    };
    let message = format!(
        "Slurm allocated {}, and its {} selects {selected}",
        paths(allowed),
        setting(facts)
    );
    let in_order: Vec<GpuId> = numbering::usable_cards(facts)
        .iter()
        .flatten()
        .map(|card| card.minor)
        .collect();
    let finding = Finding::new(Code::MaskOrder, message)
        .evidence([format!("in PCI order the cards are {}", paths(&in_order))]);
    Some(Finding {
        provisional: true,
        ..finding.help("set ConstrainDevices=yes, or list every GPU in gres.conf in PCI order")
    })
}

/// Adds what a mismatch and a missing mask have in common: the task's GPUs, the repair, and the
/// TaskProlog's say.
fn completed(finding: Finding, facts: &Facts, task: &[GpuId]) -> Finding {
    let setup = facts.setup.known();
    let own = (!task.is_empty()).then(|| format!("this task was given {}", paths(task)));
    let flags = setup.filter(|setup| setup.gres.is_managed() && !setup.gres.sets_mask);
    let flags = flags.map(|_| format!("the Flags in gres.conf keep Slurm from setting {VARIABLE}"));
    let edits = repair(facts, task).unwrap_or_default();
    let has_strangers = numbering::usable(facts).len() > task.len();
    let help = match edits.as_slice() {
        [] if has_strangers && flags.is_some() => by_uuid(facts, task),
        // Counting from 0 would lead to another job's card.
        [] if has_strangers => format!("leave {VARIABLE} as Slurm sets it"),
        [] => format!("count from 0 in {VARIABLE}, or leave it as Slurm sets it"),
        edits => {
            let settings = edits
                .iter()
                .map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or_default()));
            format!("use {}", settings.collect::<Vec<_>>().join(" "))
        }
    };
    before_task_prolog(finding, facts)
        .evidence(own.into_iter().chain(flags))
        .help(help)
        .repaired_by(edits)
}

/// The advice where Slurm sets no mask and numbers are uncertain. A UUID leads to its card whatever
/// the others do.
fn by_uuid(facts: &Facts, task: &[GpuId]) -> String {
    let cards = facts
        .known_cards()
        .filter(|card| task.contains(&card.minor));
    match cards
        .map(|card| card.uuid.as_deref())
        .collect::<Option<Vec<_>>>()
    {
        Some(uuids) if !uuids.is_empty() => format!("use {VARIABLE}={}", uuids.join(",")),
        _ => format!("ask an admin to have Slurm set {VARIABLE}"),
    }
}

/// Says so if the site's TaskProlog, which can still change the variables, has yet to run.
pub fn before_task_prolog(finding: Finding, facts: &Facts) -> Finding {
    let has_task_prolog = facts.setup.known().is_some_and(|setup| setup.task_prolog);
    if !has_task_prolog
        || !facts
            .task
            .as_ref()
            .is_some_and(|task| task.before_task_prolog)
    {
        return finding;
    }
    Finding {
        message: format!("before TaskProlog, {}", finding.message),
        provisional: true,
        ..finding
    }
}

/// The mask that selects exactly `task`, in integers, since vLLM and DeepSpeed crash on UUIDs.
fn repair(facts: &Facts, task: &[GpuId]) -> Option<Vec<Edit>> {
    let set_to = |positions: Vec<usize>| {
        (
            VARIABLE,
            Some(
                positions
                    .iter()
                    .map(usize::to_string)
                    .collect::<Vec<_>>()
                    .join(","),
            ),
        )
    };
    let slurms = facts
        .task
        .as_ref()
        .filter(|_| !task.is_empty() && !uses_mps(facts))?
        .slurm_mask
        .as_deref();
    // Numbers cannot name MIG instances, and the step's own list of them is not this task's under
    // binding.
    let has_mig = facts
        .setup
        .known()
        .is_some_and(|setup| setup.gres.entries.iter().any(|entry| entry.is_mig()));
    if has_mig || slurms.map(Mask::parse) == Some(Mask::Mig) {
        return None;
    }
    if numbering::usable(facts).len() == task.len() {
        let positions = match meant_as_slurms_numbers(facts) {
            Some(positions) => positions?,
            None => (0..task.len()).collect(),
        };
        return Some(vec![set_to(positions)]);
    }
    // One card that CUDA passes over would turn these numbers into other cards'.
    if !numbering::doubts_up_to(facts, task).is_empty() {
        return None;
    }
    let cards = numbering::usable_cards(facts)?;
    let positions: Vec<usize> = (0..cards.len())
        .filter(|at| task.contains(&cards[*at].minor))
        .collect();
    let order = (!is_in_pci_order(facts)).then(|| (ORDER, Some(PCI_ORDER.to_owned())));
    (positions.len() == task.len()).then(|| [set_to(positions)].into_iter().chain(order).collect())
}

/// What a script means if it hands its workers the numbers in `SLURM_JOB_GPUS`, which the cgroup
/// has renumbered. The outer `None` is for any other mask.
///
/// The inner one is where another of those numbers selects a card as it stands. That worker is
/// left alone, and this one could land on its card.
fn meant_as_slurms_numbers(facts: &Facts) -> Option<Option<Vec<usize>>> {
    let (task, Mask::Indexes(indexes)) = (facts.task.as_ref()?, facts.mask()?) else {
        return None;
    };
    let Allocation::Gpus { task: given, .. } = &task.allocation else {
        return None;
    };
    // One that came from the submitting shell means nothing.
    let mask = facts.variable(VARIABLE);
    let is_changed = task.slurm_mask.is_some() && task.slurm_mask.as_deref() != mask;
    let is_ours = facts.variable(WRITTEN) == mask;
    if indexes.is_empty() || is_ours || !(task.is_one_stage || is_changed) {
        return None;
    }
    let position = |index: &u32| given.iter().position(|other| other == index);
    let positions: Vec<usize> = indexes.iter().map(position).collect::<Option<_>>()?;
    let is_taken = |at: &usize| given.contains(&(*at as u32));
    let collides = positions.len() < given.len() && positions.iter().any(is_taken);
    Some((!collides).then_some(positions))
}
