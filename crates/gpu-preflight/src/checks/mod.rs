//! Facts in, findings out. Nothing here reads the machine.
#![forbid(unsafe_code)]

pub mod audit;
mod deep;
mod device_order;
mod devices;
mod environment;
mod mask;
mod mpi;
#[cfg(test)]
mod mpi_tests;
mod node;
mod numbering;
pub mod ownership;
pub mod pmi;
mod request;
pub mod selftest;
mod software;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use wire::code::Code;

use self::ownership::Ownership;
use crate::model::{devices::Standing, facts::Facts, finding::Finding};

type Check = fn(&Facts, &Ownership) -> Option<Finding>;

const CHECKS: &[Check] = &[
    devices::missing,
    devices::denied,
    devices::unconfined,
    devices::bound_per_task,
    request::not_requested,
    // Before the mask, whose repair may need an order of its own.
    device_order::invalid,
    mask::selection,
    environment::foreign_mask,
    environment::export_disabled,
    pmi::start,
    mpi::in_shell,
    mpi::dead_connection,
    mpi::launcher,
    mpi::memlock,
    deep::cuda_init,
];

/// At most one finding for each code.
pub fn run(facts: &Facts) -> Vec<Finding> {
    let ownership = ownership::of(facts);
    let found = node::CHECKS.iter().chain(CHECKS).filter_map(|check| check(facts, &ownership));
    let found = found.chain(software::all(facts, &ownership));
    let (undecided, mut findings): (Vec<_>, Vec<_>) = found.partition(|finding| finding.code == Code::CheckIncomplete);

    let mut causes = facts.gaps.clone();
    if let Ownership::Unknown(cause) = ownership {
        causes.push(cause);
    }
    causes.extend(undecided.into_iter().map(|finding| finding.message));
    findings.extend(causes.split_first().map(|(first, rest)| Finding::incomplete(first).evidence(rest)));
    findings
}

/// Whether the verdict on the mask, or its repair, depends on which cards CUDA counts.
pub fn mask_needs_standings(facts: &Facts) -> bool {
    let cards = facts.reachable_cards().unwrap_or_default();
    let has_doubt = cards.iter().any(|card| card.standing == Standing::Unknown);
    has_doubt
        && cards.len() > 1
        && mask::selection(facts, &ownership::of(facts)).is_some_and(|finding| finding.code != Code::MaskOrder)
}

/// Root's checks, of the driver and the cards alone.
pub fn of_node(facts: &Facts) -> Vec<Finding> {
    node::CHECKS.iter().filter_map(|check| check(facts, &Ownership::Outside)).collect()
}

/// "1 GPU", "2 GPUs".
fn gpus(count: usize) -> String {
    format!("{count} GPU{}", if count == 1 { "" } else { "s" })
}
