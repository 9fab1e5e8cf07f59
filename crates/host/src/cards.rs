//! Adds what NVML found to the cards that procfs lists.
#![forbid(unsafe_code)]

use preflight_core::model::{compatibility::branch, devices::Card, health::GpuHealth};

use crate::driver;

/// Gives each examined card its compute capability, and its standing in CUDA's numbering.
pub fn complete(cards: &mut [Card], examined: &[GpuHealth]) {
    let branch = driver::version().as_deref().and_then(branch);
    for card in cards {
        let Some(gpu) = examined
            .iter()
            .find(|gpu| gpu.target.minor == Some(card.minor))
        else {
            continue;
        };
        if let Some(known) = &gpu.card {
            card.capability = known.capability;
            card.uuid = known.uuid.clone().or(card.uuid.take());
            // Models are compared between cards, so all should be spelt by one source.
            card.model = card.model.take().or(known.model.clone());
        }
        let instances = if gpu.mig {
            driver::mig_instances(card.minor)
        } else {
            0
        };
        card.standing = gpu.standing(instances, branch);
    }
}
