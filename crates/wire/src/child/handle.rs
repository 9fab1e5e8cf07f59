//! A child that has been started: how it ended, and how to be rid of it.
#![forbid(unsafe_code)]

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, geteuid},
};

use super::{
    Failure, Lineage,
    spawn::{EXEC_FAILED, KILLED},
};
use crate::{cgroup, protocol};

/// How long a child gets to end, before we ask whether it is stuck.
const TO_END: Duration = Duration::from_millis(50);
/// On a starved node, a killed child may wait this long for a core.
const TO_GET_A_CORE: Duration = Duration::from_secs(2);

pub struct Child {
    pid: Pid,
    lineage: Lineage,
}

impl Child {
    pub(super) fn new(pid: Pid, lineage: Lineage) -> Self {
        Self { pid, lineage }
    }

    /// Why no message came from it within `limit`. The child is gone afterwards.
    pub fn blame(&self, error: protocol::Error, limit: Duration) -> Failure {
        let failure = match error {
            protocol::Error::TimedOut => Failure::TimedOut(limit),
            protocol::Error::Closed => match self.status_by(Instant::now() + TO_END) {
                Some(status) => return status.err().unwrap_or(Failure::Silent),
                None => Failure::Silent,
            },
            error => Failure::Invalid(error),
        };
        self.dispose();
        failure
    }

    /// Reaps it. `None` if it is still there at `deadline`.
    pub(super) fn status_by(&self, deadline: Instant) -> Option<Result<(), Failure>> {
        let mut pause = Duration::from_micros(10);
        loop {
            match waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(_, status)) => return Some(self.meaning_of(status)),
                Ok(WaitStatus::Signaled(_, signal, _)) => {
                    return Some(Err(Failure::Killed(signal)));
                }
                // Our host ignores SIGCHLD, or has reaped it for us.
                Err(Errno::ECHILD) => return Some(Ok(())),
                _ if Instant::now() >= deadline => return None,
                _ => thread::sleep(pause),
            }
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }

    fn meaning_of(&self, status: i32) -> Result<(), Failure> {
        match (status, Signal::try_from(status - KILLED)) {
            (0, _) => Ok(()),
            (EXEC_FAILED, _) => Err(Failure::NotExecutable),
            (_, Ok(signal)) if self.lineage == Lineage::Shielded => Err(Failure::Killed(signal)),
            _ => Err(Failure::Exited(status, Vec::new())),
        }
    }

    /// For a child that has said all that it had to.
    pub(super) fn dismiss(&self) {
        // A shield that is killed first would leave its own child to init.
        let patience = if self.lineage == Lineage::Shielded {
            TO_END
        } else {
            Duration::ZERO
        };
        if self.status_by(Instant::now() + patience).is_none() {
            self.dispose();
        }
    }

    /// Kills it, and reaps it unless it is stuck in the kernel. Root then takes it out of the job's
    /// cgroups, where Slurm would wait for it and drain the node.
    ///
    /// The child must not have been reaped, or its id may be another process's.
    pub fn dispose(&self) {
        // It may not have made its group yet.
        let _ = killpg(self.pid, Signal::SIGKILL);
        let _ = kill(self.pid, Signal::SIGKILL);
        let deadline = Instant::now() + TO_GET_A_CORE;
        while self.status_by(Instant::now() + TO_END).is_none() {
            if self.is_stuck() || Instant::now() >= deadline {
                break;
            }
        }
        // Under `contain_spank` a hook is not the parent, and cannot wait for it.
        if geteuid().is_root() && kill(self.pid, None).is_ok() {
            let _ = cgroup::take_out_of_job(self.pid);
        }
    }

    /// Whether one of its threads waits in the kernel, where no signal reaches it.
    fn is_stuck(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid));
        for thread in threads.into_iter().flatten().flatten() {
            let status = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            if status
                .rsplit_once(") ")
                .is_some_and(|(_, fields)| fields.starts_with('D'))
            {
                return true;
            }
        }
        false
    }
}
