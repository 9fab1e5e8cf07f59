//! From `clone` to `exec`. A child here makes nothing but system calls, on memory that was prepared for it.
//!
//! It runs none of the fork handlers that Slurm and its other plugins have registered, which take their locks.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    fs::File,
    io,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    ptr,
};

use nix::{
    errno::Errno,
    sys::signal::{SigSet, SigmaskHow},
    unistd::Pid,
};

pub const EXEC_FAILED: i32 = 126;
const STACK_BYTES: usize = 64 << 10;

pub struct Plan {
    _strings: [Vec<CString>; 2],
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    descriptors: Vec<RawFd>,
}

impl Plan {
    pub fn new(arguments: &[CString], environment: &[CString], descriptors: &[BorrowedFd]) -> Self {
        let strings = [arguments.to_vec(), environment.to_vec()];
        let [arguments, environment] =
            strings.each_ref().map(|list| list.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect());
        Self {
            _strings: strings,
            arguments,
            environment,
            descriptors: descriptors.iter().map(AsRawFd::as_raw_fd).collect(),
        }
    }

    /// Starts a child that dies with this thread.
    pub fn start(self) -> io::Result<Pid> {
        // SAFETY: a plain system call, in the child.
        self.in_child(|| _ = unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) })
    }

    /// Starts a grandchild in `cgroups`, with an alarm set. Gives the child in between, which ends at once.
    pub fn start_detached(self, cgroups: &[File], alarm: u32) -> io::Result<Pid> {
        let cgroups: Vec<RawFd> = cgroups.iter().map(AsRawFd::as_raw_fd).collect();
        // SAFETY: plain system calls, on the child's own copies of the descriptors.
        self.in_child(move || unsafe {
            // Out of the caller's process group before the caller goes on, and perhaps is killed.
            libc::setsid();
            if bare_fork() != 0 {
                libc::_exit(0);
            }
            libc::alarm(alarm);
            if cgroups.iter().any(|procs| libc::write(*procs, c"0".as_ptr().cast(), 1) != 1) {
                libc::_exit(EXEC_FAILED);
            }
        })
    }

    /// Starts a child that calls `prepare` and then execs. Until then it shares our memory, since copying Slurm's page
    /// tables would cost more than the check. We may abandon it, so its plan and stack are never freed.
    fn in_child<F: Fn() + 'static>(self, prepare: F) -> io::Result<Pid> {
        extern "C" fn child<F: Fn()>(work: *mut c_void) -> c_int {
            // SAFETY: the pair was leaked for this child alone.
            let (plan, prepare) = unsafe { &mut *work.cast::<(Plan, F)>() };
            prepare();
            // SAFETY: this is the child.
            unsafe { plan.exec() }
        }
        let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
        // No handler of Slurm's may run in the child, on our memory.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let (top, work) = (stack.as_mut_ptr_range().end, Box::into_raw(Box::new((self, prepare))));
        // SAFETY: the child has a stack of its own. Of ours it writes only errno, and only when one of its calls fails.
        let pid = unsafe { libc::clone(child::<F>, top.cast(), libc::CLONE_VM | libc::SIGCHLD, work.cast()) };
        let pid = Errno::result(pid);
        let _ = mask.thread_set_mask();
        Ok(Pid::from_raw(pid?))
    }

    /// Only for a child.
    unsafe fn exec(&mut self) -> ! {
        // SAFETY: both lists end in null, an all-zero sigset_t is empty, and the default action needs no handler.
        unsafe {
            libc::setsid();
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            keep_only(&mut self.descriptors);
            for signal in (1..32).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
            libc::execve(self.arguments[0], self.arguments.as_ptr(), self.environment.as_ptr());
            libc::_exit(EXEC_FAILED)
        }
    }
}

unsafe fn bare_fork() -> libc::pid_t {
    let signal = libc::c_long::from(libc::SIGCHLD);
    let (first, second) = if cfg!(target_arch = "s390x") { (0, signal) } else { (signal, 0) };
    // SAFETY: with no flags and no new stack, clone is fork.
    unsafe { libc::syscall(libc::SYS_clone, first, second, 0_usize, 0_usize, 0_usize) as libc::pid_t }
}

/// Renumbers `descriptors` from 0 and closes all others. Only for a child.
unsafe fn keep_only(descriptors: &mut [RawFd]) {
    let count = descriptors.len() as RawFd;
    // SAFETY: the child owns all its descriptors, and nothing in it will use the closed ones.
    unsafe {
        for descriptor in descriptors.iter_mut() {
            *descriptor = libc::fcntl(*descriptor, libc::F_DUPFD, count);
        }
        for (number, descriptor) in descriptors.iter().enumerate() {
            if libc::dup2(*descriptor, number as RawFd) < 0 {
                libc::_exit(EXEC_FAILED);
            }
        }
        if libc::syscall(libc::SYS_close_range, count, u32::MAX, 0) != 0 {
            // Kernels before 5.9. slurmstepd holds about three descriptors a task.
            (count..4096).for_each(|descriptor| _ = libc::syscall(libc::SYS_close, descriptor));
        }
    }
}
