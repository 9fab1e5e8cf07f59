//! Keeps what the plugin does from changing what a signal does to its host.

use std::{io, mem, ptr};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// They end the step, or stop it and let it go on. Any other is a word to the program.
const FOR_THE_TASK: [Signal; 8] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGTSTP,
    Signal::SIGCONT,
    Signal::SIGCHLD,
    Signal::SIGPIPE,
];

/// Runs `wait` in a task whose program has yet to start.
///
/// A cancellation still ends the task. A signal such as SIGUSR1, which the program may be about to
/// handle, is held back and given with the result.
pub fn while_waiting<T>(wait: impl FnOnce() -> T) -> (T, Vec<i32>) {
    let mut held_back = SigSet::all();
    for signal in FOR_THE_TASK {
        held_back.remove(signal);
    }
    let mask = held_back.thread_swap_mask(SigmaskHow::SIG_BLOCK);
    // On Slurm 24.11 the task still has slurmstepd's handlers, which would swallow a cancellation.
    let handlers = FOR_THE_TASK.map(remove_handler);

    let result = wait();

    let arrived = take_pending(&held_back);
    for (signal, action) in handlers.into_iter().flatten() {
        // SAFETY: it is the action that was there.
        unsafe { libc::sigaction(signal as i32, &raw const action, ptr::null_mut()) };
    }
    if let Ok(mask) = mask {
        let _ = mask.thread_set_mask();
    }
    (result, arrived)
}

/// Gives the signal its default action if it has a handler, and returns that.
fn remove_handler(signal: Signal) -> Option<(Signal, libc::sigaction)> {
    // SAFETY: all zeroes is the default action, which needs no handler.
    unsafe {
        let default: libc::sigaction = mem::zeroed();
        let mut action = default;
        libc::sigaction(signal as i32, ptr::null(), &raw mut action);
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction) {
            return None;
        }
        libc::sigaction(signal as i32, &raw const default, ptr::null_mut());
        Some((signal, action))
    }
}

/// Removes those of the blocked `signals` that are pending.
fn take_pending(signals: &SigSet) -> Vec<i32> {
    let at_once = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    let mut taken = Vec::new();
    // SAFETY: both pointers outlive the call.
    let next =
        || unsafe { libc::sigtimedwait(signals.as_ref(), ptr::null_mut(), &raw const at_once) };
    while let signal @ 1.. = next() {
        if !taken.contains(&signal) {
            taken.push(signal);
        }
    }
    taken
}

/// Prints in one write, so that the lines of different nodes do not mix. If stderr's reader has
/// gone, the text is lost and the process lives.
pub fn print_without_sigpipe(text: &str) {
    if text.is_empty() {
        return;
    }
    let sigpipe = SigSet::from(Signal::SIGPIPE);
    let Ok(mask) = sigpipe.thread_swap_mask(SigmaskHow::SIG_BLOCK) else {
        return;
    };
    if nix::unistd::write(io::stderr(), text.as_bytes()).is_err() {
        take_pending(&sigpipe);
    }
    let _ = mask.thread_set_mask();
}
