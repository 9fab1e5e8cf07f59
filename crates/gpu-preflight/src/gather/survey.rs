//! Root's examination of GPUs: one NVML child on the node at a time, which is abandoned at the deadline.
//!
//! The child is not killed there. It may be unkillable, and on a node without persistence mode it is only slow, and
//! leaves its results for later jobs.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use wire::{cgroup, child::is_readable_by};

use super::{
    FOR_CARDS, driver,
    node_state::{NodeState, now},
    nvml::{self, Answer, Order},
};
use crate::model::{
    devices::Card,
    health::{GpuHealth, Health, Target},
};

/// An examination that takes longer marks the node as slow. With persistence mode it takes milliseconds.
const SLOW: Duration = Duration::from_millis(700);
/// How long an array's tasks share a result.
const RECENT: Duration = Duration::from_secs(30);
/// How often a slow node's GPUs are examined, in the background.
const REFRESH: Duration = Duration::from_secs(300);
/// A child that can still be killed is, after this long.
const CHILD_LIFE: Duration = Duration::from_secs(900);

pub struct Survey {
    state: NodeState,
    limit: Duration,
}

fn note_of(target: &Target) -> String {
    format!("gpu {}", target.name())
}

fn text(error: io::Error) -> String {
    format!("NVML was not asked: {error}")
}

impl Survey {
    pub fn new(limit: Duration) -> Result<Self, String> {
        Ok(Self { state: NodeState::open().map_err(text)?, limit })
    }

    /// The node's cards as procfs gives them. They are read once for each load of the driver, since that can block.
    pub fn cards(&self) -> Vec<Card> {
        match self.state.read::<Vec<Card>>("cards") {
            Some((cards, age)) if !cards.is_empty() || age < REFRESH => cards,
            _ => {
                let cards = driver::cards(&driver::addresses(), FOR_CARDS).unwrap_or_default();
                self.state.write("cards", &cards);
                cards
            }
        }
    }

    /// The prolog has no array id. That the user's last job here was an array's task has to do.
    pub fn note_array(uid: u32) {
        NodeState::open().iter().for_each(|state| state.write(&format!("array of {uid}"), ()));
    }

    pub fn is_slow(&self) -> bool {
        self.state.read("slow").is_some_and(|(is_slow, _)| is_slow)
    }

    /// For a job of `uid`, which waits for NVML only if the node is quick or a GPU was faulty the last time.
    pub fn for_job(&self, targets: &[Target], uid: u32) -> Result<Health, String> {
        let kept: Vec<Option<((GpuHealth, u32), Duration)>> =
            targets.iter().map(|target| self.state.read(&note_of(target))).collect();
        let gpus = || kept.iter().flatten().map(|((gpu, _), _)| gpu.clone()).collect();
        let was_faulty = kept.iter().flatten().any(|((gpu, _), _)| gpu.is_faulty());
        let all_kept = |is_good: &dyn Fn(u32, Duration) -> bool| {
            kept.iter().all(|kept| kept.as_ref().is_some_and(|((_, uid), age)| is_good(*uid, *age)))
        };
        let in_array = self.state.read::<()>(&format!("array of {uid}")).is_some_and(|(_, age)| age < RECENT);
        if !was_faulty && in_array && all_kept(&|owner, age| owner == uid && age < RECENT) {
            return Ok(Health { gpus: gpus(), ..Health::default() });
        }
        if was_faulty || !self.is_slow() {
            return self.wait_for(targets, uid, self.limit, if was_faulty { self.limit } else { SLOW });
        }
        let mut health = Health { gpus: gpus(), ..Health::default() };
        if !all_kept(&|_, age| age < REFRESH) {
            let is_started = self.start(targets, uid, now(), Duration::ZERO).map_err(text)?.is_some();
            let cause = if is_started { "NVML is slow on this node" } else { "an earlier NVML check is still running" };
            health.unknown.push(format!("{cause}, so the job did not wait for it"));
        }
        Ok(health)
    }

    /// For the node's own sake, however slow it is.
    pub fn examine(&self, targets: &[Target], limit: Duration) -> Result<Health, String> {
        self.wait_for(targets, 0, limit, limit)
    }

    /// `patience` is with another job's child.
    fn wait_for(&self, targets: &[Target], uid: u32, limit: Duration, patience: Duration) -> Result<Health, String> {
        let deadline = Instant::now() + limit;
        let mut answers = self
            .start(targets, uid, now() + limit, patience)
            .map_err(text)?
            .ok_or("an earlier NVML check is still running")?;
        let (mut output, mut buffer) = (Vec::new(), [0; 4096]);
        while !nvml::is_whole(&output) {
            if !is_readable_by(answers.as_fd(), deadline) {
                self.state.write("slow", true);
                return Ok(nvml::health(targets, &output, &format!("timed out after {} ms", limit.as_millis())));
            }
            match answers.read(&mut buffer) {
                Ok(count @ 1..) => output.extend_from_slice(&buffer[..count]),
                _ => break,
            }
        }
        Ok(nvml::health(targets, &output, "crashed"))
    }

    /// The pipe from a new child, or `None` if another has the node.
    fn start(
        &self,
        targets: &[Target],
        uid: u32,
        deadline: Duration,
        patience: Duration,
    ) -> io::Result<Option<io::PipeReader>> {
        let Some(lock): Option<File> = self.state.lock(deadline, patience)? else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        // With PrologFlags=RunInJob we are inside the job, where a stuck child would drain the node.
        let ways_out = cgroup::ways_out().map_err(io::Error::other)?;
        let order = Order { targets: targets.to_vec(), for_uid: Some(uid) };
        order.program().detach_with(&[writer.as_fd(), lock.as_fd()], &ways_out, CHILD_LIFE)?;
        Ok(Some(reader))
    }
}

/// The child's side: examines, and keeps what it learns before it tells it.
pub fn serve(order: &Order, tell: impl Fn(&Answer) + Sync) {
    let start = Instant::now();
    let keeper = order.for_uid.and_then(|uid| Some((NodeState::open().ok()?, uid)));
    nvml::examine(&order.targets, |answer| {
        if let (Answer::Gpu(gpu), Some((state, uid))) = (&answer, &keeper) {
            state.write(&note_of(&gpu.target), (gpu, uid));
        }
        tell(&answer);
    });
    keeper.iter().for_each(|(state, _)| state.write("slow", start.elapsed() > SLOW));
    tell(&Answer::Done);
}
