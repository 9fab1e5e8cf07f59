//! The limit on a crashed program's stack, and the signs that it ran into it.

use std::{ffi::OsString, fs, path::Path};

use host::deadline;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use preflight_core::failure::{settings::Overflow, symptom::Symptom};

use super::{account::Account, evidence::Case, instructions};
use crate::{
    elf::{Elf, starts_with_any},
    shell::Script,
    view::View,
};

/// The last of the numbers that gfortran's `main` gives its runtime, of which the second turns the
/// backtrace on. The fourth is for checks of bounds.
const WITH_BACKTRACE: [[u32; 5]; 2] = [[0, 1, 1, 0, 31], [0, 1, 1, 1, 31]];
/// With these a program can send its stderr elsewhere, or handle signals in its own way.
#[rustfmt::skip]
const OWN_WAYS: [&str; 7] = [
    "dup2", "freopen", "freopen64", "sigaction", "signal", "_gfortran_signal_sub", "_gfortran_signal_sub_int",
];

impl Case<'_> {
    /// `None` if there is none, if the script sets its own, or if an address does not show a stack.
    pub(super) fn stack_limit(&self) -> Option<u64> {
        let crashes = [Symptom::NearStack, Symptom::Crash, Symptom::Segfault];
        crashes.into_iter().find_map(|it| self.words.find(it))?;
        let randomness = fs::read_to_string("/proc/sys/kernel/randomize_va_space").ok()?;
        if randomness.trim() == "0" || self.may_set_limit('s') {
            return None;
        }
        // `--propagate` puts a U before the number. The inspector has slurmd's own limits.
        let bytes = match self.task.environment.text("SLURM_RLIMIT_STACK") {
            Some(value) => value.trim_start_matches('U').parse().ok()?,
            None => getrlimit(Resource::RLIMIT_STACK).ok()?.0,
        };
        (bytes != RLIM_INFINITY).then_some(bytes)
    }

    /// Only where a single program can be the one that crashed. A handler that could print a
    /// backtrace either had stack left, or has given the address.
    pub(super) fn overflow(&self, account: &Account, limit: u64) -> Option<Overflow> {
        let mut programs = account.suspects.iter().map(|it| it.executable.clone());
        let program = programs.next()??;
        let was_reported = self.words.has(Symptom::Frame) || self.words.has(Symptom::Caught);
        if was_reported || programs.any(|other| other.as_ref() != Some(&program)) {
            return None;
        }
        let would_be_heard = !self.words.has(Symptom::Unread)
            && !account.moves_stderr
            && !moves_stderr(self.script)
            && self.variable("GFORTRAN_ERROR_BACKTRACE").is_none();
        let view = self.task.view.afresh();
        let read = move || Ok(sign_in(&view, &program, limit, would_be_heard));
        deadline::until(self.end, "reading the program's code", read).ok()?
    }
}

/// Whether it may send a program's stderr to anything but its own.
pub fn moves_stderr(script: &Script) -> bool {
    let of_sruns = script.sruns.iter().map(|(words, _)| words);
    let commands = of_sruns.chain(script.programs.iter().map(|it| &it.words));
    let names_a_file = |word: &OsString| starts_with_any(word, &["-o", "-e", "--out", "--err"]);
    !script.error_files.is_empty()
        || ["2>", "&>", ">&", "|&"]
            .iter()
            .any(|it| script.text.contains(it))
        || commands.flatten().any(names_a_file)
}

fn sign_in(view: &View, program: &Path, limit: u64, would_be_heard: bool) -> Option<Overflow> {
    let mut elf = Elf::open_in(view, program).ok()?;
    if let Some(bytes) = instructions::largest_frame(&mut elf).filter(|it| *it > limit) {
        return Some(Overflow::Frame(bytes));
    }
    if !would_be_heard || !reports_crashes(&mut elf).ok()? {
        return None;
    }
    let of_openmp = elf.find_import(|name| name.starts_with("GOMP_")).ok()?;
    Some(Overflow::Unreported {
        has_threads: of_openmp.is_some(),
    })
}

fn reports_crashes(elf: &mut Elf) -> std::io::Result<bool> {
    let options = WITH_BACKTRACE.map(|it| it.map(u32::to_ne_bytes).concat());
    Ok(elf
        .find_import(|name| name == "_gfortran_set_options")?
        .is_some()
        && elf.find_import(|name| OWN_WAYS.contains(&name))?.is_none()
        && elf
            .section_holds(".rodata", [&options[0], &options[1]])?
            .contains(&true))
}
