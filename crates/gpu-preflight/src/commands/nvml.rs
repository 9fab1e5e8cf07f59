//! The part that loads NVML, so that no other process has to.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::FromRawFd,
    sync::Mutex,
};

use super::Status;
use crate::gather::{nvml::Order, survey};

/// Root's child has no stdout, which Slurm's prolog would wait for. Its pipe is here, and the node's lock after it.
const PIPE: i32 = 3;

pub fn run() -> Status {
    let order: Order = serde_json::from_reader(io::stdin().lock()).map_err(|error| error.to_string())?;
    // SAFETY: whoever wrote the order has put a pipe on that descriptor, and nothing else here owns it.
    let pipe =
        Mutex::new(unsafe { File::from_raw_fd(if order.for_uid.is_some() { PIPE } else { libc::STDOUT_FILENO }) });
    survey::serve(&order, |answer| {
        // Whoever asked may have stopped waiting. The line break first keeps the library's own output apart.
        let line = format!("\n{}\n", serde_json::to_string(answer).unwrap_or_default());
        let _ = pipe.lock().map(|mut pipe| pipe.write_all(line.as_bytes()));
    });
    Ok(false)
}
