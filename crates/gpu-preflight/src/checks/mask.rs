//! Whether `CUDA_VISIBLE_DEVICES` leads CUDA to the task's own GPUs.

use wire::code::Code;

use super::{gpus, ownership::Ownership};
use crate::model::{
    devices::{Card, paths},
    facts::{Allocation, Facts},
    finding::{Edit, Finding},
    mask::{self, Mask, ORDER, PCI_ORDER, VARIABLE},
};

enum Selection {
    Nothing,
    /// At least one GPU, and every reachable one would do.
    Something,
    Cards(Vec<u32>),
    Unknown(&'static str),
}

pub fn selection(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let reachable = facts.devices.reachable();
    let (task, step) = match ownership {
        Ownership::NoGpus | Ownership::Short(_) => return None,
        _ if reachable.is_empty() => return None,
        Ownership::Own { task, step } => (task.as_slice(), Some(step.as_slice())),
        // The mask of a job on another vendor's GPUs is not CUDA's.
        Ownership::Unknown(_) if facts.devices.other_vendor => return None,
        Ownership::Outside | Ownership::Unknown(_) => (&[][..], None),
    };
    // Only where there are others to choose does it matter which ones the mask selects.
    let allowed = step.filter(|step| reachable.iter().any(|minor| !step.contains(minor)));

    let finding = match facts.mask() {
        Some(Mask::Hidden | Mask::Mig) => return None,
        Some(Mask::Uuids(_)) if facts.mask_is_slurms() => return None,
        Some(mask) if facts.mask_is_slurms() => return order(facts, &mask, allowed?),
        Some(mask) => mismatch(facts, &mask, allowed)?,
        None => allowed.map(|_| missing(facts, &reachable))?,
    };
    Some(if finding.code == Code::CheckIncomplete { finding } else { completed(finding, facts, task) })
}

fn select(facts: &Facts, mask: &Mask, needs_names: bool) -> Selection {
    let cards = facts.reachable_cards();
    let minors = match (mask, &cards) {
        (Mask::Indexes(indexes), _) if mask::select(indexes, facts.devices.reachable().len()).is_empty() => Vec::new(),
        (Mask::Indexes(_), _) if !needs_names => return Selection::Something,
        (_, None) => return Selection::Unknown("the driver's list of GPUs was not read"),
        (_, Some(cards)) if cards.is_empty() => {
            return Selection::Unknown("the driver lists none of the reachable GPUs");
        }
        (Mask::Indexes(_), _) if uses_mps(facts) => return Selection::Unknown("an MPS daemon numbers the GPUs"),
        (Mask::Indexes(_), Some(cards)) if !is_in_pci_order(facts) && !is_one_model(cards) => {
            return Selection::Unknown("CUDA puts the fastest of the reachable models first");
        }
        (Mask::Indexes(indexes), Some(cards)) => {
            mask::select(indexes, cards.len()).iter().map(|at| cards[*at].minor).collect()
        }
        (Mask::Uuids(prefixes), Some(cards)) => match by_uuid(prefixes, cards) {
            Ok(minors) => minors,
            Err(cause) => return Selection::Unknown(cause),
        },
        (Mask::Hidden | Mask::Mig, _) => return Selection::Something,
    };
    if minors.is_empty() { Selection::Nothing } else { Selection::Cards(minors) }
}

fn by_uuid(prefixes: &[String], cards: &[&Card]) -> Result<Vec<u32>, &'static str> {
    let uuids: Option<Vec<&str>> = cards.iter().map(|card| card.uuid.as_deref()).collect();
    let uuids = uuids.ok_or("the driver does not show every GPU's UUID")?;
    let mut positions = Vec::new();
    for prefix in prefixes.iter().map(|prefix| prefix.to_lowercase()) {
        let mut matching = (0..).zip(&uuids).filter(|(_, uuid)| uuid.to_lowercase().starts_with(&prefix));
        match (matching.next(), matching.next()) {
            (Some((position, _)), None) => positions.push(position),
            (Some(_), Some(_)) => return Err("a UUID in it fits several GPUs"),
            (None, _) => break,
        }
    }
    Ok(mask::select(&positions, cards.len()).iter().map(|at| cards[*at].minor).collect())
}

fn is_in_pci_order(facts: &Facts) -> bool {
    facts.variable(ORDER) == Some(PCI_ORDER)
}

fn is_one_model(cards: &[&Card]) -> bool {
    cards.windows(2).all(|pair| pair[0].model.is_some() && pair[0].model == pair[1].model)
}

fn uses_mps(facts: &Facts) -> bool {
    ["CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"].iter().any(|name| facts.variable(name).is_some())
}

fn setting(facts: &Facts) -> String {
    format!("{VARIABLE}={}", wire::text::printable(facts.variable(VARIABLE).unwrap_or_default(), 200))
}

fn undecided(facts: &Facts, cause: &str) -> Finding {
    Finding::incomplete(format!("what {} selects is unknown: {cause}", setting(facts)))
}

fn mismatch(facts: &Facts, mask: &Mask, allowed: Option<&[u32]>) -> Option<Finding> {
    let count = facts.devices.reachable().len();
    let strangers: Vec<u32> = match select(facts, mask, allowed.is_some()) {
        Selection::Something => return None,
        Selection::Unknown(cause) => return Some(undecided(facts, cause)),
        Selection::Nothing => {
            let numbers = if count == 1 { "0".to_owned() } else { format!("0 to {}", count - 1) };
            let evidence = format!("this process can open {}, which CUDA numbers {numbers}", gpus(count));
            return Some(
                Finding::new(Code::MaskMismatch, format!("{} selects no GPU", setting(facts))).evidence([evidence]),
            );
        }
        Selection::Cards(minors) => {
            let allowed = allowed?;
            minors.into_iter().filter(|minor| !allowed.contains(minor)).collect()
        }
    };
    if strangers.is_empty() {
        return None;
    }
    if matches!(facts.allocation(), Some(Allocation::Gpus { step, step_count, .. }) if step.len() < *step_count && facts.is_unconfined())
    {
        return Some(undecided(facts, "the GPUs of the step's other tasks are not known"));
    }
    let managed = facts.managed_and_reachable();
    let unlisted: Vec<u32> = strangers.iter().copied().filter(|minor| !managed.contains(minor)).collect();
    let why =
        (!unlisted.is_empty()).then(|| format!("gres.conf leaves out {}, so Slurm does not hide it", paths(&unlisted)));
    let message = format!("{} selects {}, which this job was not given", setting(facts), paths(&strangers));
    // Cards of one model do come in PCI order, but NVIDIA does not promise it.
    let provisional = matches!(mask, Mask::Indexes(_)) && !is_in_pci_order(facts);
    Some(Finding { provisional, ..Finding::new(Code::MaskMismatch, message).evidence(why) })
}

fn missing(facts: &Facts, reachable: &[u32]) -> Finding {
    if uses_mps(facts) {
        return Finding::incomplete(format!("{VARIABLE} is not set, and an MPS daemon decides which GPUs are used"));
    }
    Finding::new(Code::MaskMissing, format!("{VARIABLE} is not set, and this task can open GPUs that are not its own"))
        .evidence([format!("it can open {}", paths(reachable))])
}

fn order(facts: &Facts, mask: &Mask, allowed: &[u32]) -> Option<Finding> {
    facts.task.as_ref().filter(|task| task.first_on_node)?;
    let selected = match select(facts, mask, true) {
        Selection::Unknown(cause) => return Some(undecided(facts, cause)),
        Selection::Cards(minors) if minors.iter().any(|minor| !allowed.contains(minor)) => paths(&minors),
        Selection::Nothing => "no GPU".to_owned(),
        Selection::Cards(_) | Selection::Something => return None,
    };
    let message = format!("Slurm allocated {}, and its {} selects {selected}", paths(allowed), setting(facts));
    let in_order: Vec<u32> = facts.reachable_cards().iter().flatten().map(|card| card.minor).collect();
    let finding =
        Finding::new(Code::MaskOrder, message).evidence([format!("in PCI order the cards are {}", paths(&in_order))]);
    Some(Finding {
        provisional: true,
        ..finding.help("set ConstrainDevices=yes, or list every GPU in gres.conf in PCI order")
    })
}

/// Adds what a mismatch and a missing mask have in common: the task's GPUs, the repair, and the TaskProlog's say.
fn completed(mut finding: Finding, facts: &Facts, task: &[u32]) -> Finding {
    let setup = facts.setup.as_ref();
    let own = (!task.is_empty()).then(|| format!("this task was given {}", paths(task)));
    let flags = setup.filter(|setup| setup.gres.is_managed() && !setup.gres.sets_mask);
    let flags = flags.map(|_| format!("the Flags in gres.conf keep Slurm from setting {VARIABLE}"));
    let edits = repair(facts, task).unwrap_or_default();
    let help = match edits.as_slice() {
        [] => format!("count from 0 in {VARIABLE}, or leave it as Slurm sets it"),
        edits => {
            let settings = edits.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or_default()));
            format!("use {}", settings.collect::<Vec<_>>().join(" "))
        }
    };
    if setup.is_some_and(|setup| setup.task_prolog) && facts.task.as_ref().is_some_and(|task| task.before_task_prolog) {
        finding.message = format!("before TaskProlog, {}", finding.message);
        finding.provisional = true;
    }
    finding.evidence(own.into_iter().chain(flags)).help(help).repaired_by(edits)
}

/// The mask that selects exactly `task`, in integers, since vLLM and DeepSpeed crash on UUIDs.
fn repair(facts: &Facts, task: &[u32]) -> Option<Vec<Edit>> {
    let set_to =
        |positions: Vec<usize>| (VARIABLE, Some(positions.iter().map(usize::to_string).collect::<Vec<_>>().join(",")));
    let slurms = facts.task.as_ref().filter(|_| !task.is_empty() && !uses_mps(facts))?.slurm_mask.as_deref();
    // Numbers cannot name MIG instances, and the step's own list of them is not this task's under binding.
    let has_mig = facts.setup.as_ref().is_some_and(|setup| setup.gres.entries.iter().any(|entry| entry.is_mig()));
    if has_mig || slurms.map(Mask::parse) == Some(Mask::Mig) {
        return None;
    }
    if facts.devices.reachable().len() == task.len() {
        return Some(vec![set_to((0..task.len()).collect())]);
    }
    let cards = facts.reachable_cards()?;
    let positions: Vec<usize> = (0..cards.len()).filter(|at| task.contains(&cards[*at].minor)).collect();
    let order = (!is_in_pci_order(facts)).then(|| (ORDER, Some(PCI_ORDER.to_owned())));
    (positions.len() == task.len()).then(|| [set_to(positions)].into_iter().chain(order).collect())
}
