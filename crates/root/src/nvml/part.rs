//! The part that loads NVML, so that no other process has to.

use std::{
    fs::File,
    io,
    os::fd::FromRawFd,
    sync::{Mutex, Once},
    time::{Duration, Instant},
};

use nix::unistd::{Pid, alarm};
use wire::{cgroup, protocol::Stream};

use super::{Answer, Order, examine::examine};
use crate::node_state::NodeState;

/// Where root's child finds the node's lock.
const LOCK: i32 = 3;
/// A child that was left to finish by itself is killed after this long, if it can be.
const LONGEST_LIFE: Duration = Duration::from_secs(900);

pub fn run() -> io::Result<()> {
    let (parent, (order, has_lock)): (_, (Order, bool)) =
        Stream::to_parent().map_err(io::Error::other)?;
    let mut lock = None;
    if has_lock {
        // SAFETY: whoever sent the order has put it there, and nothing else here owns it.
        lock = Some(unsafe { File::from_raw_fd(LOCK) });
        alarm::set(LONGEST_LIFE.as_secs() as u32);
        // With PrologFlags=RunInJob we are inside the job, where a stuck child would drain the
        // node.
        cgroup::take_out_of_job(Pid::this())?;
    }
    let notes = if order.keeps_notes {
        NodeState::open().ok()
    } else {
        None
    };
    let start = Instant::now();
    // The wait for the fabric says nothing of the node's speed, so only the first moment counts.
    let first_moment = Once::new();
    let parent = Mutex::new(parent);

    let keep_and_tell = |answer: Answer| {
        match (&answer, &notes) {
            (Answer::Gpu(gpu), Some(notes)) => notes.remember(gpu),
            (Answer::WaitingForFabric | Answer::Done, Some(notes)) => {
                first_moment.call_once(|| notes.remember_pace(start.elapsed()));
            }
            _ => {}
        }
        // Other jobs' cards need not wait while this one's registration is followed.
        if let (Answer::WaitingForFabric | Answer::Done, Some(lock)) = (&answer, &lock) {
            let _ = lock.unlock();
        }
        if let Ok(parent) = parent.lock() {
            parent.answer(&answer);
        }
    };
    examine(&order, keep_and_tell);
    keep_and_tell(Answer::Done);
    Ok(())
}
