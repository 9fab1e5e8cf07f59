//! All the reading of the machine. Each fact is gathered only when a check could need it.

pub mod audit;
pub mod cards;
pub mod command;
pub mod config;
pub mod cuda;
pub mod deadline;
pub mod devices;
pub mod driver;
pub mod elf;
pub mod gres;
pub mod hostlist;
pub mod jupyter;
pub mod ld_cache;
pub mod loader;
pub mod logs;
pub mod members;
pub mod mpi;
pub mod node_state;
pub mod numbering;
pub mod nvml;
pub mod options;
pub mod private_dev;
pub mod process;
pub mod program;
pub mod python;
pub mod root;
pub mod selftest;
pub mod slurm;
pub mod snapshot;
pub mod software;
pub mod srun;
pub mod step;
pub mod survey;
#[cfg(test)]
pub mod testing;

use std::{ffi::OsString, time::Duration};

use wire::step::Step;

use crate::model::{
    environment::Environment,
    facts::{Allocation, Facts, VARIABLES},
    mask::{self, Mask},
};

/// The driver's files answer in microseconds, or are blocked on a GPU for seconds.
const FOR_CARDS: Duration = Duration::from_millis(250);

/// What to gather facts about.
pub struct Subject<'a> {
    /// `None` outside a job.
    pub step: Option<&'a Step>,
    pub environment: &'a Environment,
    pub command: &'a [OsString],
    pub first_on_node: bool,
    pub before_task_prolog: bool,
    /// Gather what a report shows, and not only what the checks need.
    pub thorough: bool,
    /// Without a snapshot, ask NVML. It is too slow for the start of a task.
    pub may_load_nvml: bool,
    /// The time for all the probes that can block.
    pub patience: Duration,
}

pub fn facts(subject: &Subject) -> Facts {
    let variable = |name: &&str| Some(((*name).to_owned(), subject.environment.recordable(name)?));
    let mut facts = Facts {
        variables: VARIABLES.iter().filter_map(variable).collect(),
        task: subject.step.map(|step| step::task(step, subject)),
        devices: devices::scan(),
        ..Facts::default()
    };

    let question = program::Question {
        cuda: facts.allocation() == Some(&Allocation::None) && facts.devices.has_nvidia(),
        mpi: true,
    };
    if (question.cuda || question.mpi)
        && !subject.command.is_empty()
        && !subject.step.is_some_and(|step| step.container)
    {
        let program = program::examine(subject.command, subject.environment, question, subject.patience / 2);
        facts.program = or_gap(program, Some(&mut facts.gaps)).flatten();
    }
    facts.around_mpi = mpi::surroundings(subject, &facts);
    if let Some(step) = subject.step {
        let needed = needs_setup(&facts);
        if needed || subject.thorough {
            facts.setup = or_gap(slurm::setup(step), needed.then_some(&mut facts.gaps));
        }
    }
    if let Some(snapshot) =
        subject.step.filter(|_| facts.allocation() != Some(&Allocation::None)).and_then(snapshot::load)
    {
        snapshot::apply(snapshot, &mut facts, subject.thorough);
    }
    let needed = needs_cards(&facts);
    if facts.cards.is_none() && (needed || subject.thorough) {
        let cards = driver::cards(&facts.devices.addresses, FOR_CARDS.min(subject.patience / 4));
        facts.cards = or_gap(cards, needed.then_some(&mut facts.gaps));
    }
    facts
}

/// A failure is noted in `gaps`, which is `None` for a fact that no check needs.
fn or_gap<T>(result: Result<T, String>, gaps: Option<&mut Vec<String>>) -> Option<T> {
    result.map_err(|gap| gaps.map(|gaps| gaps.push(gap))).ok()
}

fn needs_setup(facts: &Facts) -> bool {
    let Some(task) = &facts.task else { return false };
    let reachable = facts.devices.reachable().len();
    let program = facts.program.as_ref();
    if program.is_some_and(|program| program.mpi.is_some() || program.needs_cuda.is_some()) {
        return true;
    }
    if task.allocation == Allocation::None {
        return reachable > 0 || task.expects_gpus;
    }
    let mask_is_plain = match facts.mask() {
        Some(Mask::Indexes(indexes)) => !mask::select(&indexes, reachable).is_empty(),
        Some(Mask::Uuids(_)) => false,
        Some(Mask::Hidden | Mask::Mig) | None => true,
    };
    let order_is_valid = facts.variable(mask::ORDER).is_none_or(|order| mask::ORDERS.contains(&order));
    !(facts.counts_agree() && mask_is_plain && order_is_valid)
}

fn needs_cards(facts: &Facts) -> bool {
    let reachable = facts.devices.reachable().len();
    let mask = facts.mask();
    if reachable == 0 || matches!(mask, Some(Mask::Hidden | Mask::Mig)) || facts.allocation() == Some(&Allocation::None)
    {
        return false;
    }
    if matches!(mask, Some(Mask::Uuids(_))) {
        return !facts.mask_is_slurms();
    }
    let Some(task) = &facts.task else { return false };
    let selects_some = matches!(&mask, Some(Mask::Indexes(indexes)) if !mask::select(indexes, reachable).is_empty());
    match &task.allocation {
        // Only the order of the cards is in question, and that is the same for every task.
        _ if facts.mask_is_slurms() && !task.first_on_node => false,
        Allocation::Gpus { task, step_count, .. } => {
            let has_strangers = reachable > *step_count || reachable > facts.managed_and_reachable().len();
            has_strangers || (reachable > task.len() && mask.is_some() && !selects_some)
        }
        Allocation::Shared | Allocation::None => reachable > facts.managed_and_reachable().len(),
    }
}
