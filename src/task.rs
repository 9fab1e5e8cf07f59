//! In each task, as the user, just before its program starts: the cgroup and the PMI are final here.

use std::{
    io, mem,
    os::fd::{AsFd, OwnedFd},
    ptr,
};

use wire::{
    checker,
    exchange::{Once, Reply, Request},
};

use crate::{
    log,
    spank::{Number, Spank},
    stepd::{self, ANNOTATION_PENDING, RUNNING, Running},
};

pub fn check(spank: &Spank) {
    let Some(running @ Running { step, site, .. }) = RUNNING.get() else { return };
    let local_task = spank.number(Number::LocalTask).unwrap_or(0);
    let for_watcher = for_watcher(running).filter(|_| local_task == 0);
    let request = Request {
        step: step.clone(),
        local_task,
        task_prolog: false,
        run: None,
        may_watch: for_watcher.is_some(),
        timeout_ms: site.arguments.timeout.as_millis() as u64,
        command: spank.command(),
        environment: spank.environment(),
    };
    match cancellable(|| checker::ask_with(&site.checker, &request, for_watcher.unwrap_or_default())) {
        Ok(reply) if reply.stop => stop(running, &reply),
        Ok(reply) => match reply.edits.iter().find(|(name, value)| !spank.edit(name, value.as_deref())) {
            None => tell(running, &reply),
            Some((name, _)) => trouble(running, &format!("not repaired: Slurm refused a change to {name}")),
        },
        Err(cause) => trouble(running, &format!("not checked: {cause}")),
    }
}

/// Lets a signal that arrives during `wait` act as it would on the program. On Slurm 24.11 the task still has
/// slurmstepd's handlers here, which would swallow a cancellation and let the program start.
fn cancellable<T>(wait: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes is the default action, which needs no handler, and what is put back is what was there.
    unsafe {
        let default: libc::sigaction = mem::zeroed();
        let handled = (1..32).filter_map(|signal| {
            let mut action = default;
            libc::sigaction(signal, ptr::null(), &raw mut action);
            (![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)).then_some((signal, action))
        });
        let handled: Vec<_> = handled.collect();
        handled.iter().for_each(|(signal, _)| _ = libc::sigaction(*signal, &default, ptr::null_mut()));
        let result = wait();
        handled.iter().for_each(|(signal, action)| _ = libc::sigaction(*signal, action, ptr::null_mut()));
        result
    }
}

/// The socket that tells it of the step's end, and where it speaks.
fn for_watcher(running: &Running) -> Option<Vec<OwnedFd>> {
    [running.watcher.as_ref()?.far_end()?, io::stderr().as_fd()]
        .iter()
        .map(|end| end.try_clone_to_owned().ok())
        .collect()
}

fn trouble(running: &Running, trouble: &str) {
    stepd::log_trouble(&running.step, running.job_claims, running.recorder.as_ref(), trouble);
}

/// Prints and reports whatever no other task of the step has.
fn tell(running: &Running, reply: &Reply) {
    let is_first = |once: &&Once| if once.per_job { running.job_claims } else { running.step_claims }.claim(&once.key);
    if let (Some(report), Some(recorder)) = (reply.report.as_ref().filter(is_first), &running.recorder)
        && recorder.send(&report.text)
        && reply.annotates
    {
        running.step_claims.claim(ANNOTATION_PENDING);
    }
    let text: String = reply.messages.iter().filter(is_first).map(|message| message.text.as_str()).collect();
    if !text.is_empty() {
        // One write, so that the lines of different nodes do not mix.
        let _ = nix::unistd::write(io::stderr(), text.as_bytes());
    }
}

/// Exits, because Slurm ignores an `optional` plugin's return value. A failed task drains nothing.
fn stop(running: &Running, reply: &Reply) -> ! {
    // The task that speaks is the one that cancels, so that it cannot be killed before it has spoken.
    if running.step_claims.claim("stop") {
        tell(running, reply);
        if let Err(cause) = checker::cancel_peers(&running.step) {
            log::to_slurmd(&format!("the step's other tasks were not stopped: {cause}"));
        }
    }
    // SAFETY: _exit runs none of the exit handlers that this fork of slurmstepd has inherited.
    unsafe { libc::_exit(1) }
}
