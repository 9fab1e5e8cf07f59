//! What a task's exit status says.

use preflight_core::failure::symptom::Symptom;

/// Slurm, the user or the kernel's limit on memory ends a program with these.
const FROM_OUTSIDE: [i32; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGKILL,
    libc::SIGPIPE,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGXCPU,
];
/// A shell or srun passes a signal on as an exit status above this.
const SIGNAL_BASE: i32 = 128;
const SHELL_CANNOT_RUN: i32 = 126;
const LOADER_FAILED: i32 = 127;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success,
    /// It was cancelled or stopped, or ran out of time or memory.
    Ended,
    Failed(Symptom),
}

impl Exit {
    /// `status` is as `wait` gives it.
    pub fn of(status: i32) -> Self {
        let code = if libc::WIFSIGNALED(status) {
            SIGNAL_BASE + libc::WTERMSIG(status)
        } else {
            libc::WEXITSTATUS(status)
        };
        match code {
            0 => Self::Success,
            _ if FROM_OUTSIDE.contains(&(code - SIGNAL_BASE)) => Self::Ended,
            _ if code == SIGNAL_BASE + libc::SIGILL => Self::Failed(Symptom::IllegalInstruction),
            _ if code == SIGNAL_BASE + libc::SIGSEGV => Self::Failed(Symptom::Segfault),
            LOADER_FAILED => Self::Failed(Symptom::Library),
            // slurmstepd exits with the errno of a failed `exec`.
            SHELL_CANNOT_RUN | libc::ENOEXEC => Self::Failed(Symptom::ExecFormat),
            _ => Self::Failed(Symptom::Unread),
        }
    }
}
