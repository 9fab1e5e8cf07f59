//! A real `cuInit`, in a child that has the job's environment and can be abandoned.
#![forbid(unsafe_code)]

use std::{ffi::OsStr, path::Path, time::Duration};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::child::{Failure, Lineage, Program};

/// A cold `cuInit` takes seconds for each GPU.
pub const PATIENCE: Duration = Duration::from_secs(29);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Listing {
    /// The PCI addresses of the devices, in CUDA's order.
    Found(Vec<String>),
    Refused {
        /// CUDA's own number, if a call of it returned.
        status: Option<i32>,
        cause: String,
    },
    Unknown(String),
}

/// Has `binary` load CUDA under these `NAME=value` entries.
pub fn list_devices(binary: &Path, environment: &[impl AsRef<OsStr>], limit: Duration) -> Listing {
    let part = Program::part(binary, "cuda")
        .variables(environment)
        .lineage(Lineage::Shielded);
    match part
        .ask(&(), &[], limit)
        .and_then(|mut dialogue| dialogue.receive())
    {
        Ok(listing) => listing,
        Err(Failure::Killed(signal)) if signal != Signal::SIGKILL => Listing::Refused {
            status: None,
            cause: format!("cuInit crashed with {signal}"),
        },
        Err(failure) => Listing::Unknown(format!("the trial of cuInit {failure}")),
    }
}
