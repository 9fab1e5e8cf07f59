//! Adds what NVML found to the cards that procfs lists.

use std::time::Duration;

use super::{
    driver,
    nvml::{self, Order},
};
use crate::model::{
    compatibility::branch,
    devices::{Card, Standing},
    facts::Facts,
    health::{GpuHealth, Target},
};

/// Gives each examined card its compute capability, and its standing in CUDA's numbering.
pub fn complete(cards: &mut [Card], examined: &[GpuHealth]) {
    let branch = driver::version().as_deref().and_then(branch);
    for card in cards {
        let Some(gpu) = examined.iter().find(|gpu| gpu.target.minor == Some(card.minor)) else { continue };
        if let Some(known) = &gpu.card {
            card.capability = known.capability;
            card.uuid = known.uuid.clone().or(card.uuid.take());
            // Models are compared between cards, so all should be spelt by one source.
            card.model = card.model.take().or(known.model.clone());
        }
        let instances = if gpu.mig { driver::mig_instances(card.minor) } else { 0 };
        card.standing = gpu.standing(instances, branch);
    }
}

/// Asks which of the reachable cards CUDA counts now. A card may have died, or been mended, since the prolog.
pub fn refresh_standings(facts: &mut Facts, limit: Duration) {
    let targets: Vec<Target> = facts.reachable_cards().into_iter().flatten().map(Target::of).collect();
    let cards = facts.cards.as_deref_mut().unwrap_or_default();
    for card in cards.iter_mut() {
        card.standing = Standing::Unknown;
    }
    complete(cards, &nvml::ask(&Order::of(&targets), limit).gpus);
}

/// Examines the cards that this process can open, as its user. Only the faults of those in `own` are kept.
pub fn examine_reachable(facts: &mut Facts, own: &[u32], limit: Duration) {
    let targets: Vec<Target> = facts.reachable_cards().into_iter().flatten().map(Target::of).collect();
    if targets.is_empty() {
        return;
    }
    let earlier = facts.health.take().map(|health| health.gpus).unwrap_or_default();
    let stuck = earlier.iter().filter(|gpu| gpu.is_stuck_in_fabric()).map(|gpu| gpu.target.clone());
    let mut health = nvml::ask(&Order { stuck_in_fabric: stuck.collect(), ..Order::of(&targets) }, limit);
    complete(facts.cards.as_deref_mut().unwrap_or_default(), &health.gpus);

    let is_own = |gpu: &GpuHealth| gpu.target.minor.is_some_and(|minor| own.contains(&minor));
    for gpu in health.gpus.iter().filter(|gpu| gpu.fails_to_start && !is_own(gpu)) {
        // CUDA passes over such a card, unless it failed for lack of power or interrupts. Then it refuses to start.
        health.unknown.push(format!("{} fails to initialise, which can keep CUDA from starting", gpu.name()));
    }
    health.gpus.retain(is_own);
    // Who else uses a card is a matter for root.
    for gpu in &mut health.gpus {
        gpu.holders.clear();
    }
    // A card that the driver no longer lists could not be asked about.
    health.gpus.extend(earlier.into_iter().filter(|gpu| gpu.lost.is_some() && gpu.target.address.is_none()));
    facts.health = Some(health);
}
