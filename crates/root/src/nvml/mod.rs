//! NVML, which is only ever loaded in a child: on a sick node it hangs or crashes.

mod examine;
mod fabric;
mod holder;
pub mod part;
mod readings;

use std::{os::fd::BorrowedFd, time::Duration};

use preflight_core::model::health::{Driver, GpuHealth, Health, Target};
use serde::{Deserialize, Serialize};
use wire::child::{Failure, Lineage, OWN_BINARY, Program};

/// After its wait for the fabric, the child has this long to answer.
const TO_TELL: Duration = Duration::from_secs(3);

/// What the child is asked.
#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    pub targets: Vec<Target>,
    /// It keeps its results for later jobs.
    pub keeps_notes: bool,
    /// It follows a registration with the fabric for as long as CUDA would. No job's start may
    /// wait for that.
    pub waits_for_fabric: bool,
    /// The targets whose registration has outlasted that wait before.
    pub stuck_in_fabric: Vec<Target>,
}

/// The child sends each as soon as it has it, so that a GPU that hangs hides no other.
#[derive(Serialize, Deserialize)]
enum Answer {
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
        Self {
            targets: targets.to_vec(),
            ..Self::default()
        }
    }
}

/// Examines the cards that this process can open, in a child that is killed at the deadline.
pub fn ask(order: &Order, limit: Duration) -> Health {
    carry_out(order, None, limit).0
}

/// With a `lock`, the child holds that, and is left to finish by itself. It may be unkillable, and
/// on a node without persistence mode it is only slow. Also gives whether it overran the limit.
pub(crate) fn carry_out(
    order: &Order,
    lock: Option<BorrowedFd>,
    limit: Duration,
) -> (Health, bool) {
    let lineage = if lock.is_some() {
        Lineage::Independent
    } else {
        Lineage::Dependent
    };
    let program = Program::part(OWN_BINARY, "nvml").lineage(lineage);
    let mut health = Health::default();
    let outcome = program
        .ask(&(order, lock.is_some()), lock.as_slice(), limit)
        .and_then(|mut dialogue| {
            loop {
                match dialogue.receive()? {
                    Answer::Gpu(gpu) => {
                        health.gpus.retain(|earlier| earlier.target != gpu.target);
                        health.gpus.push(*gpu);
                    }
                    Answer::Driver(driver) => health.driver = driver,
                    Answer::Unknown(cause) => health.unknown.push(cause),
                    Answer::WaitingForFabric => dialogue.allow(fabric::CUDAS_WAIT + TO_TELL),
                    Answer::Done => return Ok(()),
                }
            }
        });
    health.gpus.sort_by_key(|gpu| {
        order
            .targets
            .iter()
            .position(|target| *target == gpu.target)
    });
    let Err(failure) = outcome else {
        return (health, false);
    };

    let unanswered = order
        .targets
        .iter()
        .filter(|target| health.gpus.iter().all(|gpu| gpu.target != **target));
    let unanswered: Vec<String> = unanswered.map(Target::name).collect();
    if !unanswered.is_empty() {
        let silence = if matches!(failure, Failure::Silent) {
            "crashed".to_owned()
        } else {
            failure.to_string()
        };
        health.unknown.push(format!(
            "NVML {silence} before it answered for {}",
            unanswered.join(", ")
        ));
    }
    (health, matches!(failure, Failure::TimedOut(_)))
}
