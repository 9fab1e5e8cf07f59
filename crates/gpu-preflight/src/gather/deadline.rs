//! A limit on probes that a hung file system or driver can block.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// The result of `probe`, which is described as `what`. One that overruns is left behind, and ends with the process.
pub fn within<T: Send + 'static>(
    limit: Duration,
    what: &str,
    probe: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || drop(sender.send(probe())))
        .map_err(|error| format!("no thread for {what}: {error}"))?;
    receiver.recv_timeout(limit).map_err(|error| match error {
        RecvTimeoutError::Timeout => format!("{what} timed out after {} ms", limit.as_millis()),
        RecvTimeoutError::Disconnected => format!("{what} failed on an internal error"),
    })?
}
