//! Root's examination of GPUs: one NVML child on the node at a time, which is abandoned at the deadline.
//!
//! The child is not killed there. It may be unkillable, and on a node without persistence mode it is only slow, and
//! leaves its results for later jobs.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    sync::Once,
    time::{Duration, Instant},
};

use wire::{
    cgroup,
    child::{Progress, is_readable_by},
};

use super::{
    FOR_CARDS, driver,
    node_state::{NodeState, now},
    nvml::{self, Answer, Order},
};
use crate::model::{
    devices::{Card, Standing},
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

/// The last examination of a GPU, and whose job it was made for.
struct Note {
    gpu: GpuHealth,
    uid: u32,
    age: Duration,
}

fn note_of(target: &Target) -> String {
    format!("gpu {}", target.uuid.clone().unwrap_or_else(|| target.name()))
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
            Some((cards, age)) if !cards.is_empty() || age < REFRESH => {
                cards.into_iter().map(|card| Card { standing: Standing::Unknown, ..card }).collect()
            }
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

    /// For a job of `uid`, which waits for NVML only if the node is quick, or if a card was faulty the last time.
    pub fn for_job(&self, targets: &[Target], uid: u32) -> Result<Health, String> {
        let order = Order { for_uid: Some(uid), stuck_in_fabric: self.stuck_in_fabric(targets), ..Order::of(targets) };
        let notes: Vec<Note> = targets.iter().filter_map(|target| self.note(target)).collect();
        let has_every_note = notes.len() == targets.len();
        let was_faulty = notes.iter().any(|note| note.gpu.is_faulty());
        let mut remembered = Health { gpus: notes.iter().map(|note| note.gpu.clone()).collect(), ..Health::default() };

        if was_faulty {
            return self.wait_for(&order, self.limit, self.limit);
        }
        let in_array = self.state.read::<()>(&format!("array of {uid}")).is_some_and(|(_, age)| age < RECENT);
        if in_array && has_every_note && notes.iter().all(|note| note.uid == uid && note.age < RECENT) {
            return Ok(remembered);
        }
        let is_fresh = |target: &Target| notes.iter().any(|note| note.gpu.target == *target && note.age < REFRESH);
        if !self.is_slow() {
            return self.wait_for(&order, self.limit, SLOW);
        }
        if !targets.iter().all(is_fresh) {
            let is_started = self.start(&order, now(), Duration::ZERO).map_err(text)?.is_some();
            let cause = if is_started { "NVML is slow on this node" } else { "an earlier NVML check is still running" };
            remembered.unknown.push(format!("{cause}, so the job did not wait for it"));
        }
        Ok(remembered)
    }

    /// For the node's own sake, however slow it is.
    pub fn examine(&self, targets: &[Target], limit: Duration) -> Result<Health, String> {
        let stuck_in_fabric = self.stuck_in_fabric(targets);
        let order = Order { for_uid: Some(0), waits_for_fabric: true, stuck_in_fabric, ..Order::of(targets) };
        self.wait_for(&order, limit, limit)
    }

    fn note(&self, target: &Target) -> Option<Note> {
        let ((gpu, uid), age): ((GpuHealth, u32), _) = self.state.read(&note_of(target))?;
        (gpu.target == *target).then_some(Note { gpu, uid, age })
    }

    fn stuck_in_fabric(&self, targets: &[Target]) -> Vec<Target> {
        let notes = targets.iter().filter_map(|target| self.note(target));
        notes.filter(|note| note.gpu.is_stuck_in_fabric() && note.age < REFRESH).map(|note| note.gpu.target).collect()
    }

    /// `patience` is with another job's child.
    fn wait_for(&self, order: &Order, limit: Duration, patience: Duration) -> Result<Health, String> {
        let mut deadline = Instant::now() + limit;
        let mut answers = self
            .start(order, now() + limit, patience)
            .map_err(text)?
            .ok_or("an earlier NVML check is still running")?;
        let (mut output, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            if !is_readable_by(answers.as_fd(), deadline) {
                self.state.write("slow", true);
                let silence = format!("timed out after {} ms", limit.as_millis());
                return Ok(nvml::health(&order.targets, &output, &silence));
            }
            let Ok(count @ 1..) = answers.read(&mut buffer) else { break };
            output.extend_from_slice(&buffer[..count]);
            match nvml::progress(&output) {
                Progress::Whole => break,
                Progress::Needs(time) => deadline = Instant::now() + time,
                Progress::Partial => {}
            }
        }
        Ok(nvml::health(&order.targets, &output, "crashed"))
    }

    /// The pipe from a new child, or `None` if another has the node.
    fn start(&self, order: &Order, deadline: Duration, patience: Duration) -> io::Result<Option<io::PipeReader>> {
        let Some(lock): Option<File> = self.state.lock(deadline, patience)? else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        // With PrologFlags=RunInJob we are inside the job, where a stuck child would drain the node.
        let ways_out = cgroup::ways_out().map_err(io::Error::other)?;
        order.program().detach_with(&[writer.as_fd(), lock.as_fd()], &ways_out, CHILD_LIFE)?;
        Ok(Some(reader))
    }
}

/// The child's side: examines, and keeps what it learns before it tells it.
pub fn serve(order: &Order, tell: impl Fn(&Answer) + Sync) {
    let start = Instant::now();
    let keeper = order.for_uid.and_then(|uid| Some((NodeState::open().ok()?, uid)));
    // The wait for the fabric says nothing of the node's speed, so only the first of the two moments counts.
    let pace = Once::new();
    let keep_and_tell = |answer: Answer| {
        match (&answer, &keeper) {
            (Answer::Gpu(gpu), Some((state, uid))) => state.write(&note_of(&gpu.target), (gpu, uid)),
            (Answer::WaitingForFabric | Answer::Done, Some((state, _))) => {
                pace.call_once(|| state.write("slow", start.elapsed() > SLOW));
            }
            _ => {}
        }
        tell(&answer);
    };
    nvml::examine(order, keep_and_tell);
    keep_and_tell(Answer::Done);
}
