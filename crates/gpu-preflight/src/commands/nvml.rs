//! The part that loads NVML, so that no other process has to.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::FromRawFd,
    sync::Mutex,
};

use super::Status;
use crate::gather::{
    nvml::{Answer, Order},
    survey,
};

/// Root's child has no stdout, which Slurm's prolog would wait for. It finds its pipe and the node's lock here.
const PIPE: i32 = 3;
const LOCK: i32 = 4;

pub fn run() -> Status {
    let order: Order = serde_json::from_reader(io::stdin().lock()).map_err(|error| error.to_string())?;
    // SAFETY: whoever wrote the order has put these descriptors there, and nothing else here owns them.
    let (pipe, lock) = unsafe {
        match order.for_uid {
            Some(_) => (File::from_raw_fd(PIPE), Some(File::from_raw_fd(LOCK))),
            None => (File::from_raw_fd(libc::STDOUT_FILENO), None),
        }
    };
    let pipe = Mutex::new(pipe);
    survey::serve(&order, |answer| {
        // Other jobs' cards need not wait while this one's registration is followed.
        if let (Answer::WaitingForFabric, Some(lock)) = (answer, &lock) {
            let _ = lock.unlock();
        }
        // Whoever asked may have stopped waiting. The line break first keeps the library's own output apart.
        let line = format!("\n{}\n", serde_json::to_string(answer).unwrap_or_default());
        let _ = pipe.lock().map(|mut pipe| pipe.write_all(line.as_bytes()));
    });
    Ok(false)
}
