//! The part that sees what a GPU step really starts. It runs as the user, and only reads.
//!
//! This thread only waits for the step's end, so that nothing which blocks the other can delay that.

mod inspector;
mod roster;

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read, Seek, Write},
    os::{
        fd::{AsFd, BorrowedFd, FromRawFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::unistd::{ForkResult, Pid, alarm, dup2_stdout, fork, getppid, setpgid};
use wire::{
    channel::{WATCHER_FD, WATCHER_OUTPUT_FD},
    child::is_readable_by,
    exchange::Request,
};

use self::{
    inspector::Inspector,
    roster::{Roster, TICK},
};
use super::Status;
use crate::{gather, policy::Policy};

/// For the checker, while it has one thread. A fork of it costs the task far less than a fork of slurmstepd.
pub fn start_if(is_wanted: bool) {
    let task = getppid();
    // SAFETY: the process has one thread.
    match is_wanted.then(|| unsafe { fork() }) {
        Some(Ok(ForkResult::Child)) => wait_for_first_look(task),
        // The plugin ends the checker's process group.
        Some(Ok(ForkResult::Parent { child })) => _ = setpgid(child, child),
        Some(Err(_)) | None => {}
    }
    // SAFETY: the plugin has put them there, and nothing here owns them.
    let _ = [WATCHER_FD, WATCHER_OUTPUT_FD].map(|descriptor| unsafe { libc::close(descriptor) });
}

/// A step that ends within a tick pays for no more than this.
fn wait_for_first_look(task: Pid) -> ! {
    let _ = (setpgid(Pid::this(), Pid::this()), dup2_stdout(io::stderr()), std::env::set_current_dir("/"));
    // SAFETY: ignoring needs no handler, the plugin has put the socket there, and stdin is the request's file.
    unsafe {
        // Slurm may pass the job's signals to all its processes.
        let is_fault = |signal: &i32| matches!(*signal, libc::SIGALRM | libc::SIGSEGV | libc::SIGBUS | libc::SIGCHLD);
        (1..=libc::SIGRTMAX())
            .filter(|signal| !is_fault(signal))
            .for_each(|signal| _ = libc::signal(signal, libc::SIG_IGN));
        if !is_readable_by(BorrowedFd::borrow_raw(WATCHER_FD), Instant::now() + TICK) {
            let mut request = File::from_raw_fd(0);
            let _ = request.rewind();
            let _ = Command::new("/proc/self/exe")
                .arg0("gpu-preflight")
                .args(["part", "watcher", &task.to_string()])
                .exec();
        }
        libc::_exit(0)
    }
}

pub fn run(task: &str) -> Status {
    let task = task.parse().map_err(|_| "only the plugin starts the watcher")?;
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let request = Request::decode(&bytes)?;
    // SAFETY: whoever sent a whole request has put them there, and nothing else here owns those numbers.
    let (plugin, output) = unsafe { (File::from_raw_fd(WATCHER_FD), Arc::new(File::from_raw_fd(WATCHER_OUTPUT_FD))) };
    let _ = nix::sys::prctl::set_name(c"gpu-preflight");

    let (hold, held) = mpsc::channel();
    let stderr = Arc::clone(&output);
    // Text that arrives unasked would land in the middle of an editor or a prompt.
    let say = move |text: String| {
        if stderr.is_terminal() { drop(hold.send(text)) } else { drop((&*stderr).write_all(text.as_bytes())) }
    };
    thread::Builder::new().spawn(move || watch(request, task, &say)).map_err(|error| error.to_string())?;

    // Under `srun --wait-for-children` a task ends only once its cgroup is empty, so we must not be the last in it.
    let company = task_cgroup();
    let is_alone =
        || company.as_ref().is_some_and(|procs| fs::read_to_string(procs).is_ok_and(|pids| pids.lines().count() == 1));
    let pause = if company.is_some() { TICK } else { Duration::from_secs(3600) };
    while !is_alone() && !is_readable_by(plugin.as_fd(), Instant::now() + pause) {}
    alarm::set(1);
    let _ = (&*output).write_all(held.try_iter().collect::<String>().as_bytes());
    // SAFETY: nothing is left to flush. The socket closes only as the process goes, which is what the plugin waits for.
    unsafe { libc::_exit(0) }
}

/// The list of processes in our task's cgroup, on cgroup v2.
fn task_cgroup() -> Option<String> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = own.lines().find_map(|line| line.strip_prefix("0::")).filter(|path| path.contains("/task_"))?;
    Some(format!("/sys/fs/cgroup{path}/cgroup.procs"))
}

fn watch(request: Request, task: u32, say: &dyn Fn(String)) -> Result<(), String> {
    let step = &request.step;
    let policy = Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(step));
    let mut inspector = Inspector::new(request, policy, say);
    let mut roster = Roster::new(task);
    loop {
        let sweep = roster.sweep();
        inspector.consider(&sweep, &roster);
        thread::sleep(sweep.pause);
    }
}
