//! From `clone` to `exec`.
//!
//! Until its `exec` the child shares our memory, since copying Slurm's page tables would cost more
//! than the check. So it only makes system calls, on memory that was prepared for it, and it runs
//! none of the fork handlers that Slurm and its other plugins have registered.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    io,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    ptr,
};

use nix::{
    errno::Errno,
    sys::signal::{SigSet, SigmaskHow},
    unistd::Pid,
};

use super::{Lineage, NAME};
use crate::{
    syscall::call,
    trust::{Flaw, Walk},
};

pub const EXEC_FAILED: i32 = 126;
/// A shield adds this to the number of the signal that killed its child, as a shell does.
pub const KILLED: i32 = 128;
const STACK_BYTES: usize = 64 << 10;
const SIGNAL_SET_BYTES: usize = 8;

/// All that the child needs. We may abandon the child, so its plan and stack are never freed.
pub struct Plan {
    _strings: [Vec<CString>; 2],
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    /// They are numbered from 0 in the child.
    descriptors: Vec<RawFd>,
    lineage: Lineage,
    /// With a walk, the last descriptor is a pipe, in which a byte says that `flaw` has been set.
    pub walk: Option<Box<Walk>>,
    pub flaw: Option<Flaw>,
}

fn pointers_to(strings: &[CString]) -> Vec<*const c_char> {
    strings
        .iter()
        .map(|string| string.as_ptr())
        .chain([ptr::null()])
        .collect()
}

impl Plan {
    pub fn new(
        arguments: Vec<CString>,
        environment: Vec<CString>,
        descriptors: &[BorrowedFd],
        lineage: Lineage,
        walk: Option<Box<Walk>>,
    ) -> Self {
        Self {
            arguments: pointers_to(&arguments),
            environment: pointers_to(&environment),
            _strings: [arguments, environment],
            descriptors: descriptors.iter().map(AsRawFd::as_raw_fd).collect(),
            lineage,
            walk,
            flaw: None,
        }
    }

    /// The plan is the child's until it has written to the pipe.
    pub fn start(self) -> io::Result<(Pid, *const Self)> {
        extern "C" fn child(plan: *mut c_void) -> c_int {
            // SAFETY: the plan was leaked for this child, and this is the child.
            unsafe { (*plan.cast::<Plan>()).carry_out() }
        }
        let stack = Box::leak(Box::<[u128]>::new_uninit_slice(
            STACK_BYTES / size_of::<u128>(),
        ));
        let top = stack.as_mut_ptr_range().end;
        let plan = Box::into_raw(Box::new(self));
        // No handler of Slurm's may run in the child, on our memory.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child has a stack of its own, and writes to no memory of ours but the plan.
        let pid = unsafe {
            libc::clone(
                child,
                top.cast(),
                libc::CLONE_VM | libc::SIGCHLD,
                plan.cast(),
            )
        };
        let pid = Errno::result(pid);
        let _ = mask.thread_set_mask();
        Ok((Pid::from_raw(pid?), plan))
    }

    /// # Safety
    /// Only for the child.
    unsafe fn carry_out(&mut self) -> ! {
        // SAFETY: this is the child, and both lists end in null.
        unsafe {
            let _ = call(libc::SYS_setsid, []);
            let _ = call(
                libc::SYS_prctl,
                [libc::PR_SET_NAME as usize, NAME.as_ptr() as usize],
            );
            if self.lineage != Lineage::Independent {
                die_with_parent();
            }
            // First, so that a child that hangs on the path holds nothing that Slurm waits for.
            keep_only(&mut self.descriptors);
            self.verify_path();
            if self.lineage == Lineage::Shielded {
                shield(self.descriptors.len());
            }
            reset_signals();
            let no_core = libc::rlimit64 {
                rlim_cur: 0,
                rlim_max: 0,
            };
            let _ = call(
                libc::SYS_prlimit64,
                [0, libc::RLIMIT_CORE as usize, &raw const no_core as usize],
            );
            let lists = [
                self.arguments.as_ptr() as usize,
                self.environment.as_ptr() as usize,
            ];
            let _ = call(
                libc::SYS_execve,
                [self.arguments[0] as usize, lists[0], lists[1]],
            );
            exit(EXEC_FAILED)
        }
    }

    unsafe fn verify_path(&mut self) {
        let Some(walk) = &mut self.walk else { return };
        let flaw = walk.run().err();
        self.flaw = flaw;
        let pipe = self.descriptors.len() - 1;
        // SAFETY: this is the child, and the byte outlives the call.
        unsafe {
            let _ = call(libc::SYS_write, [pipe, c"".as_ptr() as usize, 1]);
            let _ = call(libc::SYS_close, [pipe]);
            if flaw.is_some() {
                exit(EXEC_FAILED);
            }
        }
    }
}

unsafe fn exit(status: i32) -> ! {
    loop {
        // SAFETY: the child is a process of its own.
        let _ = unsafe { call(libc::SYS_exit_group, [status as usize]) };
    }
}

unsafe fn die_with_parent() {
    // SAFETY: it takes two numbers.
    let _ = unsafe {
        call(
            libc::SYS_prctl,
            [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize],
        )
    };
}

/// Forks, and returns only in the new process. This one waits for that, and passes its status on.
unsafe fn shield(descriptors: usize) {
    let mut status: c_int = 0;
    // SAFETY: with no flags and no new stack, clone is fork. The status outlives the wait.
    unsafe {
        reset_action(libc::SIGCHLD);
        let pid = match call(libc::SYS_clone, [libc::SIGCHLD as usize]) {
            Ok(0) => return die_with_parent(),
            Ok(pid) => pid,
            Err(_) => exit(EXEC_FAILED),
        };
        for descriptor in 0..descriptors {
            let _ = call(libc::SYS_close, [descriptor]);
        }
        let _ = call(libc::SYS_wait4, [pid, &raw mut status as usize]);
        if libc::WIFSIGNALED(status) {
            exit(KILLED + libc::WTERMSIG(status));
        }
        exit(libc::WEXITSTATUS(status))
    }
}

unsafe fn reset_action(signal: c_int) {
    let default_action = [0_usize; 4];
    // SAFETY: all zeroes is the default action in the kernel's layout too.
    let _ = unsafe {
        call(
            libc::SYS_rt_sigaction,
            [
                signal as usize,
                default_action.as_ptr() as usize,
                0,
                SIGNAL_SET_BYTES,
            ],
        )
    };
}

unsafe fn reset_signals() {
    let none = 0_u64;
    // SAFETY: the set has the size that is given.
    unsafe {
        for signal in 1..32 {
            reset_action(signal);
        }
        let arguments = [
            libc::SIG_SETMASK as usize,
            &raw const none as usize,
            0,
            SIGNAL_SET_BYTES,
        ];
        let _ = call(libc::SYS_rt_sigprocmask, arguments);
    }
}

/// Renumbers `descriptors` from 0 and closes all others.
unsafe fn keep_only(descriptors: &mut [RawFd]) {
    /// For kernels before 5.9. slurmstepd holds about three descriptors a task.
    const MOST_TO_CLOSE: usize = 4096;
    let count = descriptors.len();
    // SAFETY: the child owns all its descriptors, and nothing in it will use the closed ones.
    unsafe {
        for descriptor in descriptors.iter_mut() {
            match call(
                libc::SYS_fcntl,
                [*descriptor as usize, libc::F_DUPFD as usize, count],
            ) {
                Ok(copy) => *descriptor = copy as RawFd,
                Err(_) => exit(EXEC_FAILED),
            }
        }
        for (number, descriptor) in descriptors.iter().enumerate() {
            if call(libc::SYS_dup3, [*descriptor as usize, number]).is_err() {
                exit(EXEC_FAILED);
            }
        }
        if call(libc::SYS_close_range, [count, u32::MAX as usize]).is_err() {
            for descriptor in count..MOST_TO_CLOSE {
                let _ = call(libc::SYS_close, [descriptor]);
            }
        }
    }
}
