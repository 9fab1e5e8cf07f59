//! The limit on a crashed program's stack, and the signs that it ran into it.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use host::deadline;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use preflight_core::failure::{settings::Overflow, symptom::Symptom};
use wire::step::StepId;

use super::{
    account::Account,
    evidence::Case,
    instructions,
    logs::Log,
    suspects,
    words::{self, Words},
};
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

    /// A handler that could print a backtrace either had stack left, or has given the address.
    pub(super) fn overflow(&self, account: &Account, limit: u64) -> Option<Overflow> {
        let program = self.crashed_program(account)?;
        if self.words.has(Symptom::Frame) || self.words.has(Symptom::Caught) {
            return None;
        }
        let is_in_sight = !self.words.has(Symptom::Unread)
            && (account.step == StepId::Batch || !account.moves_stderr)
            && !moves_stderr_out_of_sight(self.script)
            && self.variable("GFORTRAN_ERROR_BACKTRACE").is_none();
        let (view, logs) = (self.task.view.afresh(), self.script.error_files.clone());
        let read = move || {
            let is_silent = is_in_sight && logs.into_iter().all(|it| lacks_backtrace(&view, it));
            Ok(sign_in(&view, &program, limit, is_silent))
        };
        deadline::until(self.end, "reading the program's code", read).ok()?
    }

    /// `None` unless only one program can be the one that crashed.
    fn crashed_program(&self, account: &Account) -> Option<PathBuf> {
        let mut programs = account.suspects.iter().map(|it| it.executable.clone());
        let program = programs.next()??;
        let report = self
            .words
            .find(Symptom::Crash)
            .map(|hit| hit.line.for_lookup());
        let is_the_one = match report.unwrap_or_default() {
            of_bash if of_bash.contains(": line ") => {
                suspects::is_named_in(of_bash, &program.file_name()?.to_string_lossy())
            }
            // That is dash's, which a program has called.
            bare if bare.starts_with("Segmentation") && self.script.is_bash => false,
            _ => account.step != StepId::Batch || !self.script.tests_last,
        };
        (is_the_one && programs.all(|other| other.as_ref() == Some(&program))).then_some(program)
    }
}

/// Whether it may send a program's stderr to anything but its own.
pub fn moves_stderr(script: &Script) -> bool {
    !script.error_files.is_empty() || moves_stderr_out_of_sight(script)
}

/// The same, apart from its `error_files`.
fn moves_stderr_out_of_sight(script: &Script) -> bool {
    let of_sruns = script.sruns.iter().map(|(words, _)| words);
    let commands = of_sruns.chain(script.programs.iter().map(|it| &it.words));
    let names_a_file = |word: &OsString| starts_with_any(word, &["-o", "-e", "--out", "--err"]);
    let redirects = ["2>", "&>", " >&", "|&"].map(|it| script.text.matches(it).count());
    redirects.iter().sum::<usize>() > script.error_files.len()
        || commands.flatten().any(names_a_file)
}

fn lacks_backtrace(view: &View, log: PathBuf) -> bool {
    let tail = Log::named(log).tail(view, words::AFTER_FAILURE);
    tail.is_some_and(|(tail, _)| {
        let found = Words::of_tail(&tail, false).found;
        !found.has(Symptom::Frame) && !found.has(Symptom::Caught)
    })
}

/// `is_silent` if its stderr is known to hold no backtrace.
fn sign_in(view: &View, program: &Path, limit: u64, is_silent: bool) -> Option<Overflow> {
    let mut elf = Elf::open_in(view, program).ok()?;
    let mut imports = |start: &str| elf.find_import(|name| name.starts_with(start)).ok();
    let has_threads = imports("GOMP_")?.or(imports("__kmpc_")?).is_some();
    if imports("setrlimit")?.is_some() {
        return None;
    }
    if reports_crashes(&mut elf).ok()? {
        return is_silent.then_some(Overflow {
            frame: None,
            has_threads,
        });
    }
    let frame = instructions::largest_frame(&mut elf).filter(|it| *it > limit);
    frame.is_some().then_some(Overflow { frame, has_threads })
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
