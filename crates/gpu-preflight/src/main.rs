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

fn main() -> ExitCode {
    commands::run()
}
