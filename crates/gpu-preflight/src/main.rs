//! The gpu-preflight command, and the parts that the plugin starts.

use std::{env, process::ExitCode};

use command_line::{commands, parts};

// The unwinder, linked in so that each step's start loads one library less.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread exists yet. Each would map an arena of its own, for a few
    // allocations.
    let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let words: Vec<_> = env::args_os().skip(1).collect();
    // The parts are no commands for people, and every step's start pays for what comes before them.
    ExitCode::from(match words.as_slice() {
        [part, name, rest @ ..] if part == "part" => commands::exit_code(parts::run(name, rest)),
        _ => commands::exit_code(commands::run()),
    })
}
