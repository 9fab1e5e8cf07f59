//! A limit on probes that a hung file system or driver can block.

use std::{
    cell::Cell,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

type Worker = Sender<Box<dyn FnOnce() + Send>>;

thread_local! {
    /// Starting and ending a thread costs more than most probes, so one that answered in time is kept.
    static IDLE: Cell<Option<Worker>> = const { Cell::new(None) };
}

fn new_worker() -> std::io::Result<Worker> {
    let (worker, probes): (Worker, _) = mpsc::channel();
    thread::Builder::new().spawn(move || probes.into_iter().for_each(|probe| probe())).map(|_| worker)
}

/// The result of `probe`, which is described as `what`. One that overruns is left behind, and ends with the process.
pub fn within<T: Send + 'static>(
    limit: Duration,
    what: &str,
    probe: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let worker = IDLE.take().map_or_else(new_worker, Ok).map_err(|error| format!("no thread for {what}: {error}"))?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let _ = worker.send(Box::new(move || drop(sender.send(probe()))));
    let result = receiver.recv_timeout(limit).map_err(|error| match error {
        RecvTimeoutError::Timeout => format!("{what} timed out after {} ms", limit.as_millis()),
        RecvTimeoutError::Disconnected => format!("{what} failed on an internal error"),
    })?;
    IDLE.set(Some(worker));
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_that_hangs_or_panics_holds_up_no_later_one() {
        let quick = || within(Duration::MAX, "", || Ok(7));
        let hang = || -> Result<(), String> {
            loop {
                thread::park()
            }
        };
        assert_eq!(quick(), Ok(7));
        assert_eq!(within(Duration::from_millis(10), "it", hang).unwrap_err(), "it timed out after 10 ms");
        assert_eq!(quick(), Ok(7));
        assert_eq!(within::<()>(Duration::MAX, "it", || panic!()).unwrap_err(), "it failed on an internal error");
        assert_eq!(quick(), Ok(7));
    }
}
