//! `--gpu-preflight`: refused at submission if it is wrong, and checked again on the node, since
//! users can forge it.

use std::{
    ffi::{CStr, c_char, c_int},
    sync::Mutex,
};

use preflight_core::code::Code;
use wire::option::JobOption;

use crate::{contained, log, spank::Spank};

/// Where sbatch and salloc leave the option for the sruns inside them.
pub const CARRIER: &str = "SLURM_SPANK__SLURM_SPANK_OPTION_gpu_preflight_gpu_preflight";

static GIVEN: Mutex<Option<JobOption>> = Mutex::new(None);

pub fn register(spank: &Spank) {
    let usage = c"Check the job's GPUs and MPI as it starts, and print the report. LIST holds a mode \
                  (off, log, warn, fix, strict), verbose, deep or ignore=CODE, separated by commas.";
    spank.register(c"gpu-preflight", c"LIST", usage, Some(received));
}

pub fn parse(list: &str) -> Result<JobOption, String> {
    JobOption::parse(list, Code::NAMES)
}

/// The last valid value that Slurm passed on.
pub fn given() -> Option<JobOption> {
    GIVEN.lock().ok()?.clone()
}

unsafe extern "C" fn received(_: c_int, value: *const c_char, on_node: c_int) -> c_int {
    let mut status = 0;
    contained(|| {
        // SAFETY: Slurm passes null or a string.
        let list = unsafe {
            value
                .as_ref()
                .map(|first| CStr::from_ptr(first).to_string_lossy())
        };
        match parse(&list.unwrap_or_default()) {
            Ok(option) => drop(GIVEN.lock().map(|mut given| given.replace(option))),
            Err(_) if on_node != 0 => {}
            Err(cause) => {
                log::to_submitter(&format!("--gpu-preflight: {cause}"));
                status = -1;
            }
        }
    });
    status
}
