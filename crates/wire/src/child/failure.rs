//! The ways in which a program fails to answer.

use std::{io, time::Duration};

use nix::sys::signal::Signal;

use crate::{protocol, text::printable};

/// Each reads as a sentence after the program's name.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("could not be started: {0}")]
    NotStarted(#[from] io::Error),
    #[error("was not run: {0}")]
    Untrusted(io::Error),
    #[error("could not be executed")]
    NotExecutable,
    #[error("timed out after {} ms", .0.as_millis())]
    TimedOut(Duration),
    #[error("crashed with {0}")]
    Killed(Signal),
    /// The status, and what it printed.
    #[error("exited with status {}{}", .0, last_line(.1))]
    Exited(i32, Vec<u8>),
    #[error("gave no reply")]
    Silent,
    #[error("gave an invalid reply: {0}")]
    Invalid(protocol::Error),
    #[error("printed more than {0} bytes")]
    Flooded(usize),
}

fn last_line(output: &[u8]) -> String {
    match String::from_utf8_lossy(output).trim().lines().last() {
        Some(line) => format!(": {}", printable(line, 200)),
        None => String::new(),
    }
}
