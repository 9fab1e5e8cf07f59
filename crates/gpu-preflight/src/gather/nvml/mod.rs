//! NVML, which is only ever loaded in a child: on a sick node it hangs or crashes.

mod examine;
mod fabric;
mod holder;
mod readings;

use std::{cell::RefCell, path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use wire::child::{Program, Progress};

pub use self::examine::examine;
use crate::model::health::{Driver, GpuHealth, Health, Target};

/// What the child reads on stdin.
#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    pub targets: Vec<Target>,
    /// It holds the node's lock and keeps its results for later jobs, in this user's name.
    pub for_uid: Option<u32>,
    /// It follows a registration with the fabric for as long as CUDA would. No job's start may wait for that.
    pub waits_for_fabric: bool,
    /// The targets whose registration has outlasted that wait before.
    pub stuck_in_fabric: Vec<Target>,
}

/// The child writes each on a line as soon as it has it, so that a GPU that hangs hides no other.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// It replaces any earlier one for the same target.
    Gpu(Box<GpuHealth>),
    Driver(Driver),
    Unknown(String),
    /// Every card has been read, and some will be told of again.
    WaitingForFabric,
    Done,
}

impl Order {
    pub fn of(targets: &[Target]) -> Self {
        Self { targets: targets.to_vec(), ..Self::default() }
    }

    pub fn program(&self) -> Program {
        Program::new(Path::new("/proc/self/exe"), &["part", "nvml"]).input(serde_json::to_vec(self).unwrap_or_default())
    }
}

/// What the child's output so far amounts to.
pub fn progress(output: &[u8]) -> Progress {
    const TO_TELL: Duration = Duration::from_secs(3);
    if output.ends_with(b"\"Done\"\n") {
        Progress::Whole
    } else if output.ends_with(b"\"WaitingForFabric\"\n") {
        Progress::Needs(fabric::CUDAS_WAIT + TO_TELL)
    } else {
        Progress::Partial
    }
}

/// Puts together what the child wrote. `silence` says why the rest is missing.
pub fn health(targets: &[Target], output: &[u8], silence: &str) -> Health {
    let mut health = Health::default();
    for answer in output.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice) {
        match answer {
            Answer::Gpu(gpu) => {
                health.gpus.retain(|earlier| earlier.target != gpu.target);
                health.gpus.push(*gpu);
            }
            Answer::Driver(driver) => health.driver = driver,
            Answer::Unknown(cause) => health.unknown.push(cause),
            Answer::WaitingForFabric | Answer::Done => {}
        }
    }
    health.gpus.sort_by_key(|gpu| targets.iter().position(|target| *target == gpu.target));
    let unanswered = targets.iter().filter(|target| !health.gpus.iter().any(|gpu| gpu.target == **target));
    let unanswered: Vec<String> = unanswered.map(Target::name).collect();
    if !matches!(progress(output), Progress::Whole) && !unanswered.is_empty() {
        health.unknown.push(format!("NVML {silence} before it answered for {}", unanswered.join(", ")));
    }
    health
}

/// Carries out a user's order, in a child that is killed at the deadline.
pub fn ask(order: &Order, limit: Duration) -> Health {
    let seen = RefCell::new(Vec::new());
    let outcome = order.program().follow(limit, |output| {
        output.clone_into(&mut seen.borrow_mut());
        progress(output)
    });
    let silence = outcome.err().map_or("ended".to_owned(), |failure| failure.to_string());
    health(&order.targets, &seen.borrow(), &silence)
}
