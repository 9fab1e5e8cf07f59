//! The gpu-preflight command, and the parts that the plugin starts.
//!
//! All of them run one pipeline: `gather` facts, run the `checks`, apply the `policy`, and `output` the result.

mod checks;
mod commands;
mod gather;
mod model;
mod output;
mod pipeline;
mod policy;
#[cfg(test)]
mod properties;

use std::process::ExitCode;

// The unwinder, linked in so that each task's start loads one library less.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread exists yet. Each would otherwise map an arena of its own, for a few allocations.
    let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    commands::run()
}
