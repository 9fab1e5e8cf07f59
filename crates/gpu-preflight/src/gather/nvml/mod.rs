//! NVML, which is only ever loaded in a child: on a sick node it hangs or crashes.

mod examine;
mod holder;

use std::{path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use wire::child::{Failure, Program};

pub use self::examine::examine;

use crate::model::{
    facts::{Allocation, Facts},
    health::{Driver, GpuHealth, Health, Target},
};

/// What the child reads on stdin.
#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    pub targets: Vec<Target>,
    /// It holds the node's lock and keeps its results for later jobs, in this user's name.
    pub for_uid: Option<u32>,
}

/// The child writes each on a line as soon as it has it, so that a GPU that hangs hides no other.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Gpu(Box<GpuHealth>),
    Driver(Driver),
    Unknown(String),
    Done,
}

impl Order {
    pub fn program(&self) -> Program {
        Program::new(Path::new("/proc/self/exe"), &["part", "nvml"]).input(serde_json::to_vec(self).unwrap_or_default())
    }
}

fn answers(output: &[u8]) -> impl Iterator<Item = Answer> {
    output.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice)
}

pub fn is_whole(output: &[u8]) -> bool {
    output.ends_with(b"\"Done\"\n")
}

/// Puts together what the child wrote. `silence` says why the rest is missing.
pub fn health(targets: &[Target], output: &[u8], silence: &str) -> Health {
    let mut health = Health::default();
    for answer in answers(output) {
        match answer {
            Answer::Gpu(gpu) => health.gpus.push(*gpu),
            Answer::Driver(driver) => health.driver = driver,
            Answer::Unknown(cause) => health.unknown.push(cause),
            Answer::Done => {}
        }
    }
    health.gpus.sort_by_key(|gpu| targets.iter().position(|target| *target == gpu.target));
    let unanswered = targets.iter().filter(|target| !health.gpus.iter().any(|gpu| gpu.target == **target));
    let unanswered: Vec<String> = unanswered.map(Target::name).collect();
    if !is_whole(output) && !unanswered.is_empty() {
        health.unknown.push(format!("NVML {silence} before it answered for {}", unanswered.join(", ")));
    }
    health
}

/// Examines `targets` for a user's command, in a child that is killed at the deadline.
pub fn ask(targets: Vec<Target>, limit: Duration) -> Health {
    let order = Order { targets, for_uid: None };
    let seen = std::cell::RefCell::new(Vec::new());
    let outcome = order.program().run(limit, |output| {
        output.clone_into(&mut seen.borrow_mut());
        is_whole(output)
    });
    let silence = outcome.err().as_ref().map_or("ended".to_owned(), Failure::to_string);
    health(&order.targets, &seen.borrow(), &silence)
}

/// Adds the health and compute capability of the reachable cards. Who else uses them is a matter for root.
pub fn complete(facts: &mut Facts, limit: Duration) {
    let targets: Vec<Target> = facts.reachable_cards().into_iter().flatten().map(Target::of).collect();
    if !targets.is_empty() && facts.allocation() != Some(&Allocation::None) {
        let mut health = ask(targets, limit);
        health.gpus.iter_mut().for_each(|gpu| gpu.holders.clear());
        health.complete(facts.cards.as_deref_mut().unwrap_or_default());
        let gone = facts.health.take().into_iter().flat_map(|earlier| earlier.gpus);
        health.gpus.extend(gone.filter(|gpu| gpu.lost.is_some() && gpu.target.address.is_none()));
        facts.health = Some(health);
    }
}
