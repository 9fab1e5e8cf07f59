//! The plugin's end of the watcher: a socket pair, by which it is told that the step is over.
//!
//! Left alive, the watcher would add a second to the step's end, or under `proctrack/linuxproc` hang srun.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd},
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    time::{Duration, Instant},
};

use nix::sys::socket::{AddressFamily, Shutdown, SockFlag, SockType, shutdown, socketpair};
use wire::{
    child::is_readable_by,
    step::{Step, StepId},
};

/// It takes well under a millisecond, unless the node is starved.
const TO_END: Duration = Duration::from_millis(250);
const CLOSED: i32 = -1;

pub struct Watcher {
    ours: OwnedFd,
    /// Each task inherits it, and the first hands it to its checker, which starts the watcher.
    theirs: AtomicI32,
}

impl Watcher {
    /// For a step that may need one: it has GPUs, or may be a terminal. The task's checker decides.
    pub fn prepare(step: &Step) -> Option<Self> {
        let may_be_terminal = step.tasks == 1 && matches!(step.id, StepId::Srun(_));
        if step.gpus.is_none() && !may_be_terminal {
            return None;
        }
        let (ours, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC).ok()?;
        Some(Self { ours, theirs: theirs.into_raw_fd().into() })
    }

    /// For a task, which has its own copy until it execs.
    pub fn far_end(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: only `finish` closes it, and no task calls that.
        Some(self.theirs.load(SeqCst)).filter(|end| *end != CLOSED).map(|end| unsafe { BorrowedFd::borrow_raw(end) })
    }

    /// Waits until the watcher, if one was started, has gone.
    pub fn finish(&self) {
        let theirs = self.theirs.swap(CLOSED, SeqCst);
        if theirs != CLOSED {
            // SAFETY: the swap has made this its only owner.
            drop(unsafe { OwnedFd::from_raw_fd(theirs) });
            let _ = shutdown(self.ours.as_raw_fd(), Shutdown::Write);
            is_readable_by(self.ours.as_fd(), Instant::now() + TO_END);
        }
    }
}
