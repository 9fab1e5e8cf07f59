//! What a task's checks need to know of the node. Each thing is read once, and only if it is
//! needed.
#![forbid(unsafe_code)]

use std::{cell::OnceCell, time::Duration};

use preflight_core::model::{
    devices::{Access, Card, Devices},
    fact::Fact,
    facts::{Allocation, Facts},
    health::Snapshot,
    mask::{self, Mask},
    setup::{Entry, Setup},
};
use wire::{state::JobFolder, step::Step};

use crate::{devices, driver, slurm, snapshot};

/// The driver's files answer in microseconds, or are blocked on a GPU for seconds.
pub const FOR_CARDS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct NodeFacts {
    /// Why the job's folder could not be written, so that the prolog's findings may be lost too.
    folder_fault: Option<String>,
    driver: OnceCell<Devices>,
    job: OnceCell<Option<Step>>,
    setup: OnceCell<Result<Setup, String>>,
    snapshot: OnceCell<Fact<Snapshot>>,
    cards: OnceCell<Result<Vec<Card>, String>>,
}

impl NodeFacts {
    pub fn new(folder_fault: Option<String>) -> Self {
        Self {
            folder_fault,
            ..Self::default()
        }
    }

    /// Reads what every task of `step` needs.
    pub fn prepare(&self, step: &Step) {
        self.driver.get_or_init(devices::of_driver);
        if step.gpus.is_some() {
            self.snapshot.get_or_init(|| snapshot::load(step));
        }
    }

    pub fn devices(&self, probed: &[(String, Access)]) -> Devices {
        devices::with_nodes(self.driver.get_or_init(devices::of_driver).clone(), probed)
    }

    /// What slurmd told the prolog of the step's job.
    pub fn job(&self, step: &Step) -> Option<&Step> {
        self.job
            .get_or_init(|| JobFolder::of(step.job, step.uid).load_job())
            .as_ref()
    }

    /// Adds Slurm's configuration, the prolog's snapshot and the cards, as far as the checks need
    /// them, or all of them `for_report`.
    pub fn complete(
        &self,
        facts: &mut Facts,
        step: Option<&Step>,
        probed: &[(String, Access)],
        for_report: bool,
    ) {
        if let Some(step) = step {
            let is_needed = needs_setup(facts);
            if is_needed || for_report {
                let setup = Fact::from(self.setup.get_or_init(|| slurm::setup(step)).clone());
                facts.setup = if is_needed {
                    setup
                } else {
                    setup.if_obtained()
                };
            }
            if facts.allocation() != Some(&Allocation::None) {
                self.add_snapshot(facts, step, for_report);
            }
        }
        if let Some(setup) = facts.setup.known_mut() {
            take_access_from(probed, setup);
        }
        let is_needed = needs_cards(facts);
        if facts.cards.known().is_none() && (is_needed || for_report) {
            let cards = self
                .cards
                .get_or_init(|| driver::cards(&facts.devices.addresses, FOR_CARDS));
            let cards = Fact::from(cards.clone());
            facts.cards = if is_needed {
                cards
            } else {
                cards.if_obtained()
            };
        }
    }

    fn add_snapshot(&self, facts: &mut Facts, step: &Step, for_report: bool) {
        let Snapshot {
            cards,
            order,
            mut health,
            ..
        } = match self.snapshot.get_or_init(|| snapshot::load(step)) {
            Fact::Known(snapshot) => snapshot.clone(),
            Fact::Unknown { unknown_because } => {
                return facts.health = Fact::unknown(unknown_because);
            }
            Fact::NotAsked => {
                if let Some(fault) = &self.folder_fault {
                    facts.health = Fact::unknown(format!(
                        "the GPUs' health is unknown: the job's folder: {fault}"
                    ));
                }
                return;
            }
        };
        if let Some(Setup { gres, .. }) = facts.setup.known_mut()
            && !gres.ordered
            && !order.is_empty()
        {
            gres.entries = order
                .iter()
                .map(|gpu| Entry(vec![devices::probe(&gpu.to_string())]))
                .collect();
            gres.ordered = true;
        }
        // What the prolog could not tell it has logged, so only a report repeats it.
        if !for_report {
            health.unknown.clear();
            for gpu in &mut health.gpus {
                gpu.unknown.clear();
                gpu.is_registering = false;
            }
        }
        if !cards.is_empty() {
            facts.cards = Fact::Known(cards);
        }
        facts.health = Fact::Known(health);
    }
}

/// gres.conf's files were probed by this process, which may stand outside the task's cgroup.
fn take_access_from(probed: &[(String, Access)], setup: &mut Setup) {
    for file in setup.gres.entries.iter_mut().flat_map(|entry| &mut entry.0) {
        let path = file.minor.map_or(file.path.clone(), |gpu| gpu.to_string());
        match probed.iter().find(|(other, _)| *other == path) {
            Some((_, access)) => file.access = *access,
            None if path.starts_with("/dev/nvidia") => file.access = Access::Missing,
            None => {}
        }
    }
}

fn needs_setup(facts: &Facts) -> bool {
    let Some(task) = &facts.task else {
        return false;
    };
    let reachable = facts.devices.reachable().len();
    if facts
        .program
        .known()
        .is_some_and(|program| program.mpi.is_some() || program.needs_cuda.is_some())
    {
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
    let order_is_valid = facts
        .variable(mask::ORDER)
        .is_none_or(|order| mask::ORDERS.contains(&order));
    !(facts.counts_agree() && mask_is_plain && order_is_valid)
}

fn needs_cards(facts: &Facts) -> bool {
    let reachable = facts.devices.reachable().len();
    if reachable == 0 || facts.allocation() == Some(&Allocation::None) {
        return false;
    }
    let selects_nothing = match facts.mask() {
        Some(Mask::Hidden | Mask::Mig) => return false,
        Some(Mask::Uuids(_)) => return !facts.mask_is_slurms(),
        Some(Mask::Indexes(indexes)) => mask::select(&indexes, reachable).is_empty(),
        None => false,
    };
    let Some(task) = &facts.task else {
        return false;
    };
    // Only the order of the cards is in question, and that is the same for every task.
    if facts.mask_is_slurms() && !task.first_on_node {
        return false;
    }
    let has_unlisted = reachable > facts.managed_and_reachable().len();
    match &task.allocation {
        Allocation::Gpus {
            task, step_count, ..
        } => has_unlisted || reachable > *step_count || (reachable > task.len() && selects_nothing),
        Allocation::Shared | Allocation::None => has_unlisted,
    }
}
