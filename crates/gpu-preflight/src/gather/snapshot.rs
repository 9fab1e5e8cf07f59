//! What the prolog found, for the job's own checks.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use wire::{state::JobFolder, step::Step};

use super::{devices, driver};
use crate::model::{
    facts::Facts,
    health::{GpuHealth, Snapshot},
    setup::Entry,
};

const FRESH: Duration = Duration::from_secs(10);

/// Changes with each boot, each load of the driver, and each GPU that comes or goes.
pub fn epoch() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let load = fs::metadata("/sys/module/nvidia").map_or(0, |status| status.ino());
    format!("{} {load} {} {}", boot.trim(), driver::version().unwrap_or_default(), driver::addresses().join(" "))
}

pub fn path(step: &Step) -> PathBuf {
    JobFolder::of(step.job, step.uid).file("snapshot.json")
}

/// `None` if there is none, which is also so for a job without GPUs on this node.
pub fn age(step: &Step) -> Option<Duration> {
    Some(path(step).metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

/// The job's snapshot, unless the node has changed since.
pub fn load(step: &Step) -> Option<Snapshot> {
    let mut snapshot: Snapshot = serde_json::from_slice(&fs::read(path(step)).ok()?).ok()?;
    snapshot.health.is_old =
        snapshot.health.gpus.iter().any(GpuHealth::is_faulty) && age(step).is_none_or(|age| age > FRESH);
    (snapshot.epoch == epoch()).then_some(snapshot)
}

/// Gives `facts` what the snapshot knows. What the prolog could not tell it has logged, so only a report repeats it.
pub fn apply(Snapshot { cards, order, mut health, .. }: Snapshot, facts: &mut Facts, for_report: bool) {
    if let Some(gres) =
        facts.setup.as_mut().map(|setup| &mut setup.gres).filter(|gres| !gres.ordered && !order.is_empty())
    {
        gres.entries = order.iter().map(|minor| Entry(vec![devices::probe(&format!("/dev/nvidia{minor}"))])).collect();
        gres.ordered = true;
    }
    if !for_report {
        health.unknown.clear();
        for gpu in &mut health.gpus {
            gpu.unknown.clear();
            gpu.is_registering = false;
        }
    }
    facts.cards = Some(cards).filter(|cards| !cards.is_empty());
    facts.health = Some(health);
}
