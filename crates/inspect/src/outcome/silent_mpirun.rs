//! An `mpirun` that another program called, and whose refusal never reached the job's output. It ends
//! too soon for the watcher to see it.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use host::deadline;
use preflight_core::failure::{lines::Hit, settings::MpirunCall, symptom::Symptom};

use super::{
    Ending,
    evidence::Case,
    logs::Log,
    words::{self, Words},
};
use crate::{
    geometry, launch, mpi,
    shell::{Script, Started},
    view::View,
};

const OF_LOGS: [&str; 3] = [".err", ".log", ".out"];
/// Each costs a look at its age.
const MOST_FILES: usize = 64;
/// A driver gives up this soon after its child.
const JUST_WRITTEN: Duration = Duration::from_secs(3);
/// In the script or the driver. Without one, the file may well be another job's.
const SIGNS_OF_MPIRUN: [&str; 4] = ["mpiexec", "mpirun", "openmpi", "orca"];

impl Ending<'_> {
    /// A driver may keep its child's words in a file of the working folder. That is searched only in a
    /// job with fewer slots than CPUs.
    pub(super) fn mpirun_in_drivers_files(&self) -> Option<Hit> {
        if !geometry::has_cpus_without_slots(&self.engine.step, &self.task.environment) {
            return None;
        }
        let script = self.script();
        let driver = script
            .programs
            .last()
            .filter(|_| !script.ends_with_srun())?;
        let view = driver.view.afresh();
        let oldest = SystemTime::now() - JUST_WRITTEN.min(self.memory.started.elapsed());
        let jobs_own = self.task.output.paths();
        let search = move || {
            let text = (drivers_text(&script) + &script.text).to_lowercase();
            if !SIGNS_OF_MPIRUN.iter().any(|sign| text.contains(sign)) {
                return Ok(None);
            }
            let file = newest_log(&view, oldest, &jobs_own);
            Ok(file.and_then(|file| Log::named(file).tail(&view, words::AFTER_SUCCESS)))
        };
        let (tail, _) = deadline::within(words::FOR_TAIL, "reading the logs", search).ok()??;
        let found = Words::of_tail(&tail, false).found;
        let refusal = found
            .last
            .into_iter()
            .find(|it| it.symptom == Symptom::Slots);
        refusal.or(found.silent_mpirun)
    }
}

impl Case<'_> {
    pub(super) fn mpirun_call(&self) -> Option<MpirunCall> {
        let line = self.words.find(Symptom::SilentMpirun)?.line.for_lookup();
        let words = line.split([' ', ',', '[', ']', '\'', '"']);
        let call: Vec<&str> = words
            .filter(|word| !word.is_empty())
            .skip_while(|word| !launch::is_mpirun(word.as_ref()))
            .collect();
        // Any other option may give it more slots.
        let ranks = match call[..] {
            [_, "-n" | "-np", count, program, ..] if !program.starts_with('-') => {
                count.parse().ok()
            }
            _ => None,
        };
        let (mpirun, script) = (OsString::from(call.first()?), self.script.clone());
        let look = move || {
            Ok(
                counts_slots(&mpirun, &script).map(|counts_slots| MpirunCall {
                    ranks: ranks.filter(|_| counts_slots),
                    has_callers_variables: passes_on_its_mpi(&drivers_text(&script)),
                }),
            )
        };
        deadline::until(self.end, "reading mpirun", look).ok()?
    }
}

/// `None` unless the script's last program finds Open MPI's under that name. False if anything in
/// sight lets it exceed its slots.
fn counts_slots(mpirun: &OsStr, script: &Script) -> Option<bool> {
    let driver = script.programs.last().filter(|it| it.knows_libraries)?;
    let parameters = mpi::parameters_of_mpirun(&driver.view.afresh(), mpirun, &driver.environment)?;
    let texts = [parameters, script.text.clone(), drivers_text(script)];
    Some(
        !texts
            .iter()
            .any(|it| it.to_lowercase().contains("oversubscribe")),
    )
}

/// Whether the source itself makes the call, after its import of mpi4py and with no `env`.
fn passes_on_its_mpi(source: &str) -> bool {
    let source = source.replace(' ', "");
    let after_import = source.split_once("mpi4py").map(|(_, rest)| rest);
    after_import.is_some_and(|it| it.contains("subprocess.")) && !source.contains("env=")
}

/// The last program's words, and the Python scripts among them.
fn drivers_text(script: &Script) -> String {
    let Some(Started { words, view, .. }) = script.programs.last() else {
        return String::new();
    };
    let text = |word: &OsString| match Path::new(word).extension() {
        Some(ending) if ending == "py" => view.text_or_empty(word.as_ref()),
        _ => word.to_string_lossy().into_owned(),
    };
    words.iter().map(text).collect()
}

fn newest_log(view: &View, oldest: SystemTime, jobs_own: &[PathBuf]) -> Option<PathBuf> {
    let names = view.names(view.working_folder()).into_iter();
    let is_log = |name: &String| {
        OF_LOGS.iter().any(|ending| name.ends_with(ending)) && !name.starts_with("slurm-")
    };
    let files = names
        .filter(is_log)
        .map(|name| view.absolute(name.as_ref()));
    let files = files
        .filter(|file| !jobs_own.contains(file))
        .take(MOST_FILES);
    let dated = files.filter_map(|file| Some((view.status(&file).ok()?.modified().ok()?, file)));
    let (written, file) = dated.max()?;
    (written >= oldest).then_some(file)
}
