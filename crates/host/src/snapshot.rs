//! What the prolog found, for the job's own checks.
#![forbid(unsafe_code)]

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use preflight_core::model::{
    fact::Fact,
    health::{GpuHealth, Snapshot},
};
use wire::{state::JobFolder, step::Step};

use crate::driver;

const FRESH: Duration = Duration::from_secs(10);

/// Changes with each boot, each load of the driver, and each GPU that comes or goes.
pub fn epoch() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let load = fs::metadata("/sys/module/nvidia").map_or(0, |status| status.ino());
    format!(
        "{} {load} {} {}",
        boot.trim(),
        driver::version().unwrap_or_default(),
        driver::addresses().join(" ")
    )
}

pub fn path(step: &Step) -> PathBuf {
    JobFolder::of(step.job, step.uid).file("snapshot.json")
}

/// `None` if there is none, which is also so for a job without GPUs on this node.
pub fn age(step: &Step) -> Option<Duration> {
    Some(
        path(step)
            .metadata()
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .unwrap_or_default(),
    )
}

/// The job's snapshot, unless the node has changed since.
pub fn load(step: &Step) -> Fact<Snapshot> {
    let Ok(bytes) = fs::read(path(step)) else {
        return Fact::NotAsked;
    };
    // On a full file system the prolog can still leave an empty file.
    let Ok(mut snapshot) = serde_json::from_slice::<Snapshot>(&bytes) else {
        return Fact::unknown(
            "the GPUs' health is unknown: the prolog could not save what it found",
        );
    };
    if snapshot.epoch != epoch() {
        return Fact::NotAsked;
    }
    let has_fault = snapshot.health.gpus.iter().any(GpuHealth::is_faulty);
    snapshot.health.is_old = has_fault && age(step).is_none_or(|age| age > FRESH);
    Fact::Known(snapshot)
}
