//! Starts programs from inside Slurm's processes without ever waiting on them past a deadline.
//!
//! `std::process::Command` will not do: it waits for the `exec`, which a hung file system never lets finish.

mod spawn;

use std::{
    ffi::{CString, OsStr},
    fmt,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        memfd::{MFdFlags, memfd_create},
        resource::{Resource, getrlimit},
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use self::spawn::{EXEC_FAILED, Plan};

const LARGEST_OUTPUT: usize = 4 << 20;
/// How long a killed child that is blocked or overdue gets to go, before it is abandoned.
const REAPING: Duration = Duration::from_millis(50);

/// What the output so far amounts to.
pub enum Progress {
    Partial,
    /// Partial, and the program is to have this long from now.
    Needs(Duration),
    Whole,
}

#[derive(Debug)]
pub enum Failure {
    NotStarted(io::Error),
    TimedOut(Duration),
    Killed(Signal),
    /// The status, and what it printed.
    Exited(i32, Vec<u8>),
    Flooded,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotStarted(error) => write!(f, "could not be started: {error}"),
            Self::TimedOut(limit) => write!(f, "timed out after {} ms", limit.as_millis()),
            Self::Killed(signal) => write!(f, "crashed with {signal}"),
            Self::Exited(EXEC_FAILED, _) => write!(f, "could not be executed"),
            Self::Exited(status, output) => {
                let output = String::from_utf8_lossy(output);
                let last = output.trim().lines().last().map(|line| format!(": {}", crate::text::printable(line, 200)));
                write!(f, "exited with status {status}{}", last.unwrap_or_default())
            }
            Self::Flooded => write!(f, "printed more than {LARGEST_OUTPUT} bytes"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::NotStarted(error)
    }
}

/// A program to start in a session of its own, with default signals, no core dump, and only the descriptors
/// and variables that it is given.
pub struct Program {
    arguments: Vec<CString>,
    environment: Vec<CString>,
    input: Vec<u8>,
    keep_errors: bool,
    extras: Vec<OwnedFd>,
}

fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).unwrap_or_default()
}

impl Program {
    pub fn new(path: &Path, arguments: &[impl AsRef<OsStr>]) -> Self {
        let arguments = [c_string(path)].into_iter().chain(arguments.iter().map(c_string)).collect();
        Self { arguments, environment: Vec::new(), input: Vec::new(), keep_errors: false, extras: Vec::new() }
    }

    pub fn variable(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.push(c_string([name.as_ref(), value.as_ref()].join(OsStr::new("="))));
        self
    }

    pub fn input(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    /// More descriptors for `run`, numbered from 3.
    pub fn extras(self, extras: Vec<OwnedFd>) -> Self {
        Self { extras, ..self }
    }

    /// Collect stderr with stdout, instead of dropping it.
    pub fn keep_errors(self) -> Self {
        Self { keep_errors: true, ..self }
    }

    /// What it prints until `is_whole` accepts that, or until it exits with status 0.
    pub fn run(&self, limit: Duration, is_whole: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>, Failure> {
        self.follow(limit, |output| if is_whole(output) { Progress::Whole } else { Progress::Partial })
    }

    /// The same, where what it prints can also move the deadline.
    pub fn follow(&self, mut limit: Duration, progress: impl Fn(&[u8]) -> Progress) -> Result<Vec<u8>, Failure> {
        let mut deadline = Instant::now() + limit;
        let (mut reader, writer) = io::pipe()?;
        let (input, null) = (self.input_file()?, null()?);
        let errors = if self.keep_errors { writer.as_fd() } else { null.as_fd() };
        let mut descriptors = vec![input.as_fd(), writer.as_fd(), errors];
        descriptors.extend(self.extras.iter().map(AsFd::as_fd));
        let child = self.plan(&descriptors).start()?;
        drop(writer);

        let mut output = Vec::new();
        let mut buffer = [0; 4096];
        let outcome = loop {
            if !is_readable_by(reader.as_fd(), deadline) {
                break Err(Failure::TimedOut(limit));
            }
            match reader.read(&mut buffer) {
                Ok(0) => match reap(child, deadline) {
                    Some(WaitStatus::Signaled(_, signal, _)) => return Err(Failure::Killed(signal)),
                    Some(WaitStatus::Exited(_, status @ 1..)) => return Err(Failure::Exited(status, output)),
                    Some(_) => return Ok(output),
                    None => break Err(Failure::TimedOut(limit)),
                },
                Ok(count) => output.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break Err(error.into()),
            }
            match progress(&output) {
                Progress::Whole => break Ok(output),
                Progress::Needs(time) => (limit, deadline) = (time, Instant::now() + time),
                Progress::Partial => {}
            }
            if output.len() > LARGEST_OUTPUT {
                break Err(Failure::Flooded);
            }
        };
        // It has not been reaped, so the id is still its own. It may not have made its group yet.
        let _ = (killpg(child, Signal::SIGKILL), kill(child, Signal::SIGKILL));
        // On a starved node it only waits for a core. Abandoned, it would become a child of the task's program.
        while reap(child, Instant::now() + REAPING).is_none() && Instant::now() < deadline && !is_blocked(child) {}
        outcome
    }

    /// Starts it as nobody's child, with `extra` as descriptor 3. It first joins the cgroups whose `cgroup.procs`
    /// are open in `cgroups`, and does not start if it cannot. SIGALRM ends it after `alarm`, unless it cancels that.
    pub fn detach(&self, extra: BorrowedFd, cgroups: &[File], alarm: Duration) -> io::Result<()> {
        self.detach_with(&[extra], cgroups, alarm)
    }

    /// The same with several descriptors, numbered from 3.
    pub fn detach_with(&self, extras: &[BorrowedFd], cgroups: &[File], alarm: Duration) -> io::Result<()> {
        let (input, null) = (self.input_file()?, null()?);
        let descriptors = [&[input.as_fd(), null.as_fd(), null.as_fd()], extras].concat();
        let parent = self.plan(&descriptors).start_detached(cgroups, alarm.as_secs() as u32)?;
        reap(parent, Instant::now() + Duration::from_secs(1));
        Ok(())
    }

    /// A file, since writing to a pipe could block.
    fn input_file(&self) -> io::Result<File> {
        // Writing past the limit would kill our host, which may be srun.
        if self.input.len() as u64 > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
            return Err(io::Error::other("its input is larger than the limit on file size (ulimit -f)"));
        }
        let mut file = File::from(memfd_create("gpu-preflight", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(&self.input)?;
        file.rewind()?;
        Ok(file)
    }

    fn plan(&self, descriptors: &[BorrowedFd]) -> Plan {
        Plan::new(&self.arguments, &self.environment, descriptors)
    }
}

fn null() -> io::Result<File> {
    File::options().write(true).open("/dev/null")
}

/// Waits until `descriptor` has data or is closed. False if `deadline` came first.
pub fn is_readable_by(descriptor: BorrowedFd, deadline: Instant) -> bool {
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], timeout) {
            // Which error it was cannot be told: a child shares our errno until its `exec`.
            Err(_) if !left.is_zero() => {}
            ready => return ready.is_ok_and(|count| count > 0),
        }
    }
}

/// How `child` ended, or `None` if it is still there at `deadline`.
fn reap(child: Pid, deadline: Instant) -> Option<WaitStatus> {
    let mut pause = Duration::from_micros(10);
    loop {
        match waitpid(child, Some(WaitPidFlag::WNOHANG)) {
            // Our host ignores SIGCHLD, or has reaped it for us.
            Err(Errno::ECHILD) => return Some(WaitStatus::Exited(child, 0)),
            Ok(WaitStatus::StillAlive) | Err(_) if Instant::now() >= deadline => return None,
            Ok(WaitStatus::StillAlive) | Err(_) => thread::sleep(pause),
            Ok(status) => return Some(status),
        }
        pause = (pause * 2).min(Duration::from_millis(5));
    }
}

/// Whether a thread of `child` waits in the kernel, where no signal reaches it.
fn is_blocked(child: Pid) -> bool {
    let threads = fs::read_dir(format!("/proc/{child}/task")).into_iter().flatten().flatten();
    let mut states = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
    states.any(|state| state.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('D')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Program {
        Program::new(Path::new("/bin/sh"), &["-c", script])
    }

    fn outcome(program: &Program, limit_ms: u64) -> String {
        let result = program.run(Duration::from_millis(limit_ms), |output| output.ends_with(b"."));
        result.map_or_else(|failure| failure.to_string(), |output| String::from_utf8(output).unwrap())
    }

    #[test]
    fn it_gets_its_input_and_variables_and_no_other_descriptor() {
        let _inheritable = nix::unistd::dup(io::stderr()).unwrap();
        let program = shell("wc -c; echo $A$HOME; ls /proc/$$/fd").input(vec![0; 1 << 20]).variable("A", "b");
        assert_eq!(outcome(&program, 60_000), "1048576\nb\n0\n1\n2\n");
    }

    #[test]
    fn a_whole_answer_is_taken_from_a_program_that_stays() {
        assert_eq!(outcome(&shell("printf done.; sleep 600"), 60_000), "done.");
    }

    #[test]
    fn each_way_to_fail_is_named() {
        assert_eq!(outcome(&shell("sleep 600"), 50), "timed out after 50 ms");
        assert_eq!(outcome(&shell("exec >&-; sleep 600"), 50), "timed out after 50 ms");
        assert_eq!(outcome(&shell("kill -SEGV $$"), 60_000), "crashed with SIGSEGV");
        assert_eq!(outcome(&shell("echo no >&2; exit 3").keep_errors(), 60_000), "exited with status 3: no");
        assert_eq!(outcome(&shell("yes"), 60_000), "printed more than 4194304 bytes");
        assert_eq!(outcome(&Program::new(Path::new("/etc"), &[""]), 60_000), "could not be executed");
    }
}
