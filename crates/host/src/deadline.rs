//! A limit on reads that a hung file system, driver or user database can block.
//!
//! Each runs on a thread that has none of the process's descriptors. A thread that is stuck in the
//! kernel outlives even SIGKILL, and would otherwise keep a task's stderr open, and srun waiting.

use std::{
    cell::Cell,
    io,
    panic::{self, AssertUnwindSafe},
    process,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

/// Each read that overruns leaves its thread behind.
const MOST_THREADS: usize = 24;

type Worker = Sender<Box<dyn FnOnce() + Send>>;

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Starting a thread costs more than most reads, so one that answered in time is kept.
    static IDLE: Cell<Option<Worker>> = const { Cell::new(None) };
}

/// The result of `read`, which is described as `what`.
///
/// No descriptor can pass between the two threads. Since none is `Clone`, the bounds see to that.
pub fn within<T: Clone + Send + 'static>(
    limit: Duration,
    what: &str,
    read: impl FnOnce() -> Result<T, String> + Clone + Send + 'static,
) -> Result<T, String> {
    let worker = match IDLE.take() {
        Some(worker) => worker,
        None => new_worker().map_err(|error| format!("no thread for {what}: {error}"))?,
    };
    let (sender, receiver) = mpsc::sync_channel(1);
    let _ = worker.send(Box::new(move || drop(sender.send(read()))));
    let result = receiver.recv_timeout(limit).map_err(|error| match error {
        RecvTimeoutError::Timeout => format!("{what} timed out after {} ms", limit.as_millis()),
        RecvTimeoutError::Disconnected => format!("{what} failed on an internal error"),
    })?;
    IDLE.set(Some(worker));
    result
}

/// The same, for one of several reads that share a deadline.
pub fn until<T: Clone + Send + 'static>(
    end: Instant,
    what: &str,
    read: impl FnOnce() -> Result<T, String> + Clone + Send + 'static,
) -> Result<T, String> {
    within(end.saturating_duration_since(Instant::now()), what, read)
}

/// Runs `work` on a new thread and exits with its status, while the main thread makes its reads.
///
/// This is for a process inside a job. If another thread got stuck, cgroup v2 would keep the dead
/// main thread in the job whatever root did, and Slurm would drain the node.
pub fn with_reads_on_main_thread(work: impl FnOnce() -> i32 + Send) -> ! {
    const PANICKED: i32 = 101;
    const STACK_BYTES: usize = 8 << 20;
    let (worker, reads): (Worker, _) = mpsc::channel();
    thread::scope(|scope| {
        let started = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || {
                IDLE.set(Some(worker));
                process::exit(panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(PANICKED))
            });
        if let Err(error) = started {
            eprintln!("gpu-preflight: no thread could be started: {error}");
            process::exit(2);
        }
        give_up_descriptors();
        for read in reads {
            let _ = panic::catch_unwind(AssertUnwindSafe(read));
        }
    });
    unreachable!("the other thread ends the process")
}

fn new_worker() -> io::Result<Worker> {
    if THREADS.load(Relaxed) >= MOST_THREADS {
        return Err(io::Error::other(format!(
            "{MOST_THREADS} earlier reads are still stuck"
        )));
    }
    let (worker, reads): (Worker, _) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        THREADS.fetch_add(1, Relaxed);
        give_up_descriptors();
        for read in reads {
            read();
        }
        THREADS.fetch_sub(1, Relaxed);
    })?;
    Ok(worker)
}

fn give_up_descriptors() {
    /// For kernels before 5.9. The inspector has about ten.
    const MOST_TO_CLOSE: i32 = 256;
    // SAFETY: the thread first gets a table of its own, and has no value that owns a descriptor.
    unsafe {
        let closed = libc::syscall(
            libc::SYS_close_range,
            0,
            u32::MAX,
            libc::CLOSE_RANGE_UNSHARE,
        ) == 0;
        if !closed && libc::unshare(libc::CLONE_FILES) == 0 {
            for descriptor in 0..MOST_TO_CLOSE {
                libc::close(descriptor);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn hang() -> Result<(), String> {
        loop {
            thread::park()
        }
    }

    #[test]
    fn a_read_that_hangs_or_panics_holds_up_no_later_one() {
        let quick = || within(Duration::MAX, "", || Ok(7));
        assert_eq!(quick(), Ok(7));
        assert_eq!(
            within(Duration::from_millis(10), "it", hang).unwrap_err(),
            "it timed out after 10 ms"
        );
        assert_eq!(quick(), Ok(7));
        assert_eq!(
            within::<()>(Duration::MAX, "it", || panic!()).unwrap_err(),
            "it failed on an internal error"
        );
        assert_eq!(quick(), Ok(7));
    }

    #[test]
    fn a_stuck_read_sees_none_of_our_descriptors_and_closes_none() {
        let (mut reader, writer) = io::pipe().unwrap();
        let count = || Ok(std::fs::read_dir("/proc/thread-self/fd").unwrap().count());
        // The one is that of the listing itself.
        assert_eq!(within(Duration::MAX, "", count), Ok(1));
        within(Duration::from_millis(10), "", hang).unwrap_err();
        drop(writer);
        assert_eq!(reader.read(&mut [0]).unwrap(), 0);
    }
}
