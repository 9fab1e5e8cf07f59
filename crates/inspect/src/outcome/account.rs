//! What is known of a step that has failed, apart from its output.

use std::time::Instant;

use host::deadline;
use preflight_core::{model::facts::Facts, moment::Moment};
use serde::{Deserialize, Serialize};
use wire::step::StepId;

use super::{
    FirstTask,
    memory::Seen,
    stack,
    suspects::{self, Suspect},
};
use crate::{
    engine::{Engine, Subject},
    geometry,
    mpi::gpu_support,
    process::Process,
    shell::Script,
};

/// The batch step gets an srun step's as a note, so it holds nothing but facts and paths.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub step: StepId,
    pub facts: Facts,
    /// The likeliest first.
    pub suspects: Vec<Suspect>,
    /// As `Seen` has them.
    pub sharers: Vec<String>,
    /// How many they were, whichever of them failed.
    pub gpu_users: usize,
    pub uses_container: bool,
    /// Its script may have sent a program's stderr elsewhere.
    pub moves_stderr: bool,
    /// It ended by a signal such as SIGKILL.
    pub was_killed: bool,
    /// A later step has succeeded, perhaps in its place.
    pub was_followed: bool,
}

/// What the step of `mpirun`'s daemons saw of the ranks. It succeeds whatever becomes of them, so the
/// batch step takes them for its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ranks {
    pub suspects: Vec<Suspect>,
    pub sharers: Vec<String>,
}

impl Ranks {
    pub fn of(seen: &Seen, end: Instant) -> Self {
        let mut suspects = seen.suspects.clone();
        if let Some(process) = &seen.mpi_user {
            add_loaded_mpi(&mut suspects, process, end);
        }
        Self {
            suspects,
            sharers: seen.sharers.clone(),
        }
    }
}

impl Account {
    pub fn of_step(
        engine: &mut Engine,
        task: &FirstTask,
        script: &Script,
        seen: &Seen,
        end: Instant,
    ) -> Self {
        let mut facts = engine.facts_of(&Subject {
            moment: Moment::End,
            command: &[],
            process: None,
            environment: &task.environment,
            observation: &task.observation,
            view: task.view.clone(),
            first_on_node: true,
            for_report: true,
            trial: None,
            deadline: end,
        });
        facts.geometry = geometry::at_end(&engine.step, task, script, &seen.launch, end);
        // What a process showed overrules what its files predict.
        let mut suspects = seen.suspects.clone();
        for read in suspects::of_script(engine, task, script, end) {
            let mut alive = suspects.iter_mut().take(seen.suspects.len());
            match alive.find(|it| it.name == read.name) {
                // A process is looked at for its CUDA software alone.
                Some(Suspect { facts, .. }) => {
                    let seen_lack = facts.around_mpi.without_gpu.take();
                    (facts.program, facts.around_mpi) = (read.facts.program, read.facts.around_mpi);
                    facts.around_mpi.without_gpu =
                        facts.around_mpi.without_gpu.take().or(seen_lack);
                }
                None => suspects.push(read),
            }
        }
        if let Some(process) = &seen.mpi_user {
            add_loaded_mpi(&mut suspects, process, end);
        }

        let is_contained = |suspect: &Suspect| {
            suspect
                .facts
                .software
                .known()
                .is_some_and(|it| it.container.is_some())
        };
        Self {
            step: engine.step.id,
            facts,
            uses_container: engine.step.container
                || script.starts_container
                || suspects.iter().any(is_contained),
            moves_stderr: stack::moves_stderr(script),
            suspects,
            sharers: seen.sharers.clone(),
            gpu_users: seen.sharers.len(),
            was_killed: false,
            was_followed: false,
        }
    }

    /// Keeps only the programs that the last words name, or else those for the GPU, if there are any.
    /// True if the software of one of them is known.
    pub fn narrow_to(&mut self, words: &str) -> bool {
        let is_named = |name: &String| suspects::is_named_in(words, name);
        if suspects::has_traceback(words) && !self.sharers.iter().any(is_named) {
            // Others shared the GPU, and the one that failed was not among them.
            self.sharers.truncate(1);
        }
        if !self.suspects.iter().any(|it| is_named(&it.name)) {
            // A stage that is kept on the CPU is not blamed while one for the GPU may be at fault.
            let is_for_gpu = |it: &Suspect| it.facts.runs_cuda_build() && it.facts.has_gpu_to_use();
            let has_one_for_gpu = self.suspects.iter().any(is_for_gpu);
            self.suspects
                .retain(|it| !has_one_for_gpu || is_for_gpu(it));
            return has_one_for_gpu;
        }
        self.suspects.retain(|it| is_named(&it.name));
        self.suspects
            .iter()
            .any(|it| it.facts.software.known().is_some())
    }
}

/// Files do not show the MPI that Julia loads as it runs, nor one that a module has put on the path.
fn add_loaded_mpi(suspects: &mut [Suspect], process: &Process, end: Instant) {
    let name = suspects::name_of(&process.command);
    let Some(Suspect { facts, .. }) = suspects.iter_mut().find(|it| it.name == name) else {
        return;
    };
    if facts.around_mpi.without_gpu.is_none() {
        let process = process.clone();
        let read = move || gpu_support::lack_in(&process);
        let lack = deadline::until(end, "reading the MPI's GPU support", read);
        facts.around_mpi.without_gpu = lack.ok().flatten();
    }
}
