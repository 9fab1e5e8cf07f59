//! Root's examination of GPUs: one NVML child on the node at a time, abandoned at the deadline.
#![forbid(unsafe_code)]

use std::{io, os::fd::AsFd, time::Duration};

use host::{driver, node_facts::FOR_CARDS};
use preflight_core::model::{
    devices::{Card, GpuId, Standing},
    health::{GpuHealth, Health, Target},
};

use crate::{
    node_state::{Lock, NodeState, SLOW},
    nvml::{self, Order},
};

/// How often a slow node's GPUs are examined, in the background.
const REFRESH: Duration = Duration::from_secs(300);
/// Enough to hand the order to a child that nobody waits for.
const TO_START: Duration = Duration::from_millis(1);
const STILL_RUNNING: &str = "an earlier NVML check is still running";

pub struct Examiner {
    state: NodeState,
    limit: Duration,
}

fn not_asked(error: io::Error) -> String {
    format!("NVML was not asked: {error}")
}

impl Examiner {
    pub fn new(limit: Duration) -> Result<Self, String> {
        Ok(Self {
            state: NodeState::open().map_err(not_asked)?,
            limit,
        })
    }

    /// The node's cards as procfs gives them. That can block, so it is read once for each load of
    /// the driver.
    pub fn cards(&self) -> Vec<Card> {
        if let Some((cards, age)) = self.state.read::<Vec<Card>>("cards")
            && (!cards.is_empty() || age < REFRESH)
        {
            return cards
                .into_iter()
                .map(|card| Card {
                    standing: Standing::Unknown,
                    ..card
                })
                .collect();
        }
        let cards = driver::cards(&driver::addresses(), FOR_CARDS).unwrap_or_default();
        self.state.write("cards", &cards);
        cards
    }

    pub fn is_slow(&self) -> bool {
        self.state.is_slow()
    }

    /// For a job, which waits for NVML only if the node is quick, or a card was faulty the last
    /// time.
    pub fn for_job(&self, targets: &[Target]) -> Result<Health, String> {
        let order = self.order(targets);
        let notes: Vec<(GpuHealth, Duration)> = targets
            .iter()
            .filter_map(|target| self.state.recall(target))
            .collect();
        if notes.iter().any(|(gpu, _)| gpu.is_faulty()) {
            return self.wait_for(&order, self.limit, self.limit);
        }
        if !self.is_slow() {
            return self.wait_for(&order, self.limit, SLOW);
        }
        let is_fresh = notes.len() == targets.len() && notes.iter().all(|(_, age)| *age < REFRESH);
        let mut health = Health {
            gpus: notes.into_iter().map(|(gpu, _)| gpu).collect(),
            ..Health::default()
        };
        if !is_fresh {
            let cause = match self
                .state
                .lock(Lock::Health, Duration::ZERO, Duration::ZERO)
                .map_err(not_asked)?
            {
                Some(lock) => {
                    nvml::carry_out(&order, Some(lock.as_fd()), TO_START);
                    "NVML is slow on this node"
                }
                None => STILL_RUNNING,
            };
            health
                .unknown
                .push(format!("{cause}, so the job did not wait for it"));
        }
        Ok(health)
    }

    /// For the node's own sake, however slow it is.
    pub fn for_node(&self, targets: &[Target], limit: Duration) -> Result<Health, String> {
        self.wait_for(
            &Order {
                waits_for_fabric: true,
                ..self.order(targets)
            },
            limit,
            limit,
        )
    }

    fn order(&self, targets: &[Target]) -> Order {
        let mut order = Order {
            keeps_notes: true,
            ..Order::of(targets)
        };
        for target in targets {
            if self
                .state
                .recall(target)
                .is_some_and(|(gpu, age)| gpu.is_stuck_in_fabric() && age < REFRESH)
            {
                order.stuck_in_fabric.push(target.clone());
            }
        }
        order
    }

    /// `patience` is with another job's child.
    fn wait_for(
        &self,
        order: &Order,
        limit: Duration,
        patience: Duration,
    ) -> Result<Health, String> {
        let lock = self
            .state
            .lock(Lock::Health, limit, patience)
            .map_err(not_asked)?
            .ok_or(STILL_RUNNING)?;
        let (health, has_overrun) = nvml::carry_out(order, Some(lock.as_fd()), limit);
        if has_overrun {
            self.state.remember_pace(Duration::MAX);
        }
        Ok(health)
    }
}

/// What decides whether CUDA counts these cards now. A card that does not answer is left out.
///
/// They may be broken, or another job's. So this has a lock of its own, which keeps a card that
/// hangs from stopping the node's health checks, and it tells nothing of who uses them.
pub fn for_numbering(gpus: &[GpuId], limit: Duration) -> Health {
    let Ok(examiner) = Examiner::new(limit) else {
        return Health::default();
    };
    let cards = examiner.cards();
    let targets: Vec<Target> = cards
        .iter()
        .filter(|card| gpus.contains(&card.minor))
        .map(Target::of)
        .collect();
    let Ok(Some(lock)) = examiner.state.lock(Lock::Numbering, limit / 2, limit / 2) else {
        return Health::default();
    };
    let (mut health, _) = nvml::carry_out(&Order::of(&targets), Some(lock.as_fd()), limit);
    for gpu in &mut health.gpus {
        gpu.holders.clear();
    }
    health
}
