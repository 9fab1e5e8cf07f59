//! The part that sees what a GPU step really starts, and when a terminal's MPI connection is used up.
//! It runs as the user, and only reads.
//!
//! This thread only waits for the step's end, so that nothing which blocks the others can delay that.

mod inspector;
mod roster;
mod terminal;

use std::{
    fs::{self, File},
    io::{self, IsTerminal, PipeWriter, Read, Seek, Write},
    os::{
        fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::unistd::{ForkResult, Pid, alarm, dup2_stdout, fork, getppid, setpgid};
use wire::{
    channel::{WATCHER_FD, WATCHER_OUTPUT_FD, WATCHER_READY_FD},
    child::is_readable_by,
    code::Code,
    exchange::Request,
    option::Mode,
    pmi,
    step::Step,
};

use self::{
    inspector::Inspector,
    roster::{Roster, TICK},
    terminal::Terminal,
};
use super::Status;
use crate::{
    gather::{self, mpi::connection},
    model::{environment::Environment, finding::Finding},
    policy::Policy,
};

/// How long a terminal's start waits for its watcher to listen. That takes a few milliseconds.
const TO_LISTEN: Duration = Duration::from_millis(250);

/// For the checker, while it has one thread. A fork of it costs the task far less than a fork of slurmstepd.
pub fn start_if_needed(step: &Step, environment: &Environment, policy: &Policy) {
    if policy.config.watch && policy.mode != Mode::Off {
        let may_warn = policy.mode >= Mode::Warn
            && policy.rate(Finding::new(Code::PmiUsedUp, "")).is_some_and(|finding| finding.matters());
        if may_warn && connection::own_socket().is_some() && gather::mpi::is_terminal(environment) {
            start_for_terminal();
        } else if step.gpus.is_some() {
            start(None);
        }
    }
    // SAFETY: the plugin has put them there, and nothing here owns them.
    let _ = [WATCHER_FD, WATCHER_OUTPUT_FD].map(|descriptor| unsafe { libc::close(descriptor) });
}

/// The task's first act may be `MPI_Init`, so the watcher must listen before the task starts.
fn start_for_terminal() {
    let Ok((listening, ready)) = io::pipe() else { return };
    start(Some(ready));
    is_readable_by(listening.as_fd(), Instant::now() + TO_LISTEN);
}

/// `ready` is for a terminal's watcher, which closes it once it listens.
fn start(ready: Option<PipeWriter>) {
    let task = getppid();
    // SAFETY: the process has one thread.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => become_watcher(task, ready),
        // The plugin ends the checker's process group.
        Ok(ForkResult::Parent { child }) => _ = setpgid(child, child),
        Err(_) => {}
    }
}

fn become_watcher(task: Pid, ready: Option<PipeWriter>) -> ! {
    let _ = (setpgid(Pid::this(), Pid::this()), dup2_stdout(io::stderr()), std::env::set_current_dir("/"));
    // SAFETY: ignoring needs no handler, the plugin has put the socket there, and stdin is the request's file.
    unsafe {
        // Slurm may pass the job's signals to all its processes.
        let is_fault = |signal: &i32| matches!(*signal, libc::SIGALRM | libc::SIGSEGV | libc::SIGBUS | libc::SIGCHLD);
        (1..=libc::SIGRTMAX())
            .filter(|signal| !is_fault(signal))
            .for_each(|signal| _ = libc::signal(signal, libc::SIG_IGN));
        let mut watcher = Command::new("/proc/self/exe");
        watcher.arg0("gpu-preflight").args(["part", "watcher", &task.to_string()]);
        if let Some(ready) = ready {
            // It takes the place of the pipe's other end, and unlike that it outlives the exec.
            libc::dup2(ready.into_raw_fd(), WATCHER_READY_FD);
        } else if is_readable_by(BorrowedFd::borrow_raw(WATCHER_FD), Instant::now() + TICK) {
            // A step that ends within a tick pays for no more than this.
            libc::_exit(0);
        } else {
            watcher.env_remove(pmi::VARIABLE);
        }
        let mut request = File::from_raw_fd(0);
        let _ = request.rewind();
        let _ = watcher.exec();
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

    let terminal = Terminal::listen().map(Arc::new);
    if let Some(terminal) = terminal.clone() {
        let (step, output) = (request.step.clone(), Arc::clone(&output));
        let warn = move || {
            let policy = policy_of(&step);
            // SAFETY: whoever handed over the socket has put the pipe there, and nothing here owns it.
            unsafe { libc::close(WATCHER_READY_FD) };
            policy.map(|policy| terminal.watch(task, &policy, &step.node, &output))
        };
        thread::Builder::new().spawn(warn).map_err(|error| error.to_string())?;
    }

    let (hold, held) = mpsc::channel();
    if request.step.gpus.is_some() {
        let stderr = Arc::clone(&output);
        // Text that arrives unasked would land in the middle of an editor or a prompt.
        let say = move |text: String| {
            if stderr.is_terminal() { drop(hold.send(text)) } else { drop((&*stderr).write_all(text.as_bytes())) }
        };
        thread::Builder::new().spawn(move || watch(request, task, &say)).map_err(|error| error.to_string())?;
    }

    // Under `srun --wait-for-children` a task ends only once its cgroup is empty, so we must not be the last in it.
    let company = task_cgroup();
    let is_alone =
        || company.as_ref().is_some_and(|procs| fs::read_to_string(procs).is_ok_and(|pids| pids.lines().count() == 1));
    let pause = if company.is_some() { TICK } else { Duration::from_secs(3600) };
    while !is_alone() && !is_readable_by(plugin.as_fd(), Instant::now() + pause) {}
    alarm::set(1);
    if let Some(terminal) = &terminal {
        terminal.finish(&output);
    }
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

fn policy_of(step: &Step) -> Result<Policy, String> {
    Ok(Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(step)))
}

fn watch(request: Request, task: u32, say: &dyn Fn(String)) -> Result<(), String> {
    let policy = policy_of(&request.step)?;
    let mut inspector = Inspector::new(request, policy, say);
    let mut roster = Roster::new(task);
    loop {
        let sweep = roster.sweep();
        inspector.consider(&sweep, &roster);
        thread::sleep(sweep.pause);
    }
}
