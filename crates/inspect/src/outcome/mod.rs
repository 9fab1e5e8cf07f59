//! A step's end: why it failed, or which of the suspicions that were held it confirms.

mod account;
mod allowances;
mod causes;
mod evidence;
mod exit;
mod files;
mod idleness;
mod instructions;
pub mod logs;
mod memory;
mod notes;
mod output;
mod redirected;
mod role;
mod settings;
mod silent_mpirun;
mod stack;
pub mod suspects;
mod telling;
mod words;

use std::{cell::OnceCell, ffi::OsString, sync::Arc, time::Instant};

use host::deadline;
use preflight_core::{
    failure::{lines::Hit, symptom::Symptom},
    model::{environment::Environment, finding::Finding},
};
use wire::{message::LONGEST_EXPLANATION, observation::Observation, step::Step};

use self::{
    account::{Account, Ranks},
    logs::Letter,
    memory::Seen,
    notes::Notes,
    redirected::StepEnd,
    words::Words,
};
pub use self::{
    exit::Exit,
    idleness::{confirmed_by_idleness, has_gpu_stage},
    memory::Memory,
    notes::Note,
    output::Output,
    role::Role,
    words::prepare,
};
use crate::{engine::Engine, mpi::daemons, shell::Script, view::View};

/// The step as its first task on the node found it.
#[derive(Clone)]
pub struct FirstTask {
    pub pid: u32,
    pub command: Vec<OsString>,
    /// After our repairs.
    pub environment: Environment,
    pub observation: Observation,
    pub view: View,
    pub output: Arc<Output>,
}

impl FirstTask {
    /// Empty if it is in a container, or cannot be read by `end`.
    pub fn script(&self, step: &Step, end: Instant) -> Script {
        if step.container {
            return Script::default();
        }
        let task = self.clone();
        let (view, command, environment) = (task.view, task.command, task.environment);
        let read = move || Ok(Script::read(&view, &command, &environment));
        deadline::until(end, "reading the script", read).unwrap_or_default()
    }
}

struct Ending<'a> {
    engine: &'a mut Engine,
    task: &'a FirstTask,
    memory: &'a Memory,
    role: Role,
    seen: Seen,
    /// The step's own and the job's.
    notes: Notes,
    end: Instant,
    script: OnceCell<Script>,
    batch_text: OnceCell<String>,
    ends_in_mid_line: bool,
    /// The causes that were found in logs.
    letters: Vec<Letter>,
}

/// Records the outcome, and gives what is to be printed. `ask_for_time` is called before any read
/// that can be slow.
pub fn conclude(
    engine: &mut Engine,
    task: &FirstTask,
    memory: &Memory,
    exit: Exit,
    ask_for_time: impl FnOnce(),
) -> String {
    let seen = memory.seen();
    let role = Role::of(&engine.step, &task.environment);
    let mut notes = seen.notes.clone().with_jobs(&engine.step);
    notes
        .suspicions
        .retain(|(step, _)| role == Role::Batch || *step == engine.step.id);
    let has_reading = !notes.suspicions.is_empty() || !seen.logs.is_empty();
    let may_have_aborted = exit == Exit::Ended && role == Role::BesideBatch && has_pmi(task);
    let has_seen_ranks = role == Role::BesideBatch
        && !seen.suspects.is_empty()
        && task.command.first().is_some_and(daemons::is_daemon);
    let has_failed = matches!(exit, Exit::Failed(_));
    if role == Role::Batch || has_failed || has_reading || may_have_aborted || has_seen_ranks {
        ask_for_time();
    }
    let mut ending = Ending {
        engine,
        task,
        memory,
        role,
        seen,
        notes,
        end: Instant::now() + LONGEST_EXPLANATION,
        script: OnceCell::new(),
        batch_text: OnceCell::new(),
        ends_in_mid_line: false,
        letters: Vec::new(),
    };
    if has_seen_ranks {
        memory.note(Note::Ranks(Ranks::of(&ending.seen, ending.end)));
    }
    if may_have_aborted {
        ending.leave_account_of_kill();
    }
    ending.forget_kill_from_outside();
    // A terminal's status is that of whatever was typed last.
    let exit = match exit {
        Exit::Failed(_) if task.observation.has_terminal && task.command.len() == 1 => {
            Exit::Success
        }
        // Under `--kill-on-bad-exit`, srun has the status of the tasks that it ended. A job that
        // was cancelled says so in its output.
        Exit::Ended if ending.may_echo_failed_step() => Exit::Failed(Symptom::Unread),
        Exit::Ended if ending.shows_mpi_abort() => Exit::Failed(Symptom::Unread),
        exit => exit,
    };
    let findings = ending.findings(exit);
    let text = ending.tell(findings.clone(), exit);
    ending.write_to_logs(&findings);
    text
}

fn has_pmi(task: &FirstTask) -> bool {
    let is_set = |name| task.environment.get(name).is_some();
    is_set("PMI_RANK") || is_set("PMIX_RANK")
}

impl Ending<'_> {
    fn findings(&mut self, exit: Exit) -> Vec<Finding> {
        let reads_output = self.role == Role::Batch
            && self.engine.policy.config.read_output
            && exit != Exit::Ended;
        let length = if exit == Exit::Success && self.notes.failed_step.is_none() {
            words::AFTER_SUCCESS
        } else {
            words::AFTER_FAILURE
        };
        let failed_task = self
            .notes
            .failed_step
            .as_ref()
            .filter(|it| !it.was_followed)
            .and_then(|it| it.facts.task.as_ref());
        let is_mixed = failed_task.is_some_and(|task| task.tasks > 1);
        let words = reads_output
            .then(|| Words::of_job(&self.task.output, length, is_mixed))
            .flatten();
        self.ends_in_mid_line = words.as_ref().is_some_and(|words| words.ends_in_mid_line);

        match (exit, words) {
            (Exit::Ended, _) => Vec::new(),
            (_, Some(words)) if words.found.is_cancelled => Vec::new(),
            (Exit::Success, None) if self.role == Role::BesideBatch => {
                if let Some(failed) = self.notes.failed_step.take().filter(|it| !it.was_followed) {
                    self.memory.note(Note::FailedStep(Box::new(Account {
                        was_followed: true,
                        ..failed
                    })));
                }
                self.causes_in_logs(StepEnd::Succeeded)
            }
            (Exit::Success, words) => {
                if let Some(cause) = words.and_then(|words| self.cause_of_hidden_failure(&words)) {
                    return vec![cause];
                }
                if let Some(cause) = self.foreign_mpirun() {
                    return vec![cause];
                }
                match self.causes_in_logs(StepEnd::Succeeded) {
                    causes if causes.is_empty() => self.idle_gpus(),
                    causes => causes,
                }
            }
            (Exit::Failed(symptom), Some(words)) => self.causes_in_output(words, symptom),
            (Exit::Failed(_), None) if self.role == Role::BesideBatch => {
                let account = self.account(&self.script());
                self.memory.note(Note::FailedStep(Box::new(account)));
                self.causes_in_logs(StepEnd::FailedWithReason)
            }
            // Whether the step has a reason of its own cannot be read.
            (Exit::Failed(symptom), None) => match self.causes_in_logs(StepEnd::FailedWithReason) {
                causes if causes.is_empty() => self.causes_by_status(symptom),
                causes => causes,
            },
        }
    }

    /// Whether an srun step on this node has failed, and none has succeeded since.
    fn has_last_step_failed(&self) -> bool {
        let failed = self.notes.failed_step.as_ref();
        failed.is_some_and(|it| !it.was_followed)
    }

    fn may_echo_failed_step(&self) -> bool {
        self.has_last_step_failed()
            && self.role == Role::Batch
            && self.engine.policy.config.read_output
    }

    /// An MPI that aborts has srun kill the step, or exits with 143. By its status alone, such a
    /// step or job was ended from outside.
    fn shows_mpi_abort(&self) -> bool {
        if self.role != Role::Batch || !self.engine.policy.config.read_output {
            return false;
        }
        let words = Words::of_job(&self.task.output, words::AFTER_SUCCESS, false);
        words.is_some_and(|Words { found, .. }| {
            let is_of_start = |hit: &Hit| matches!(hit.symptom, Symptom::Pmi | Symptom::Fabric);
            found.are_a_launchers || found.last.iter().any(is_of_start)
        })
    }

    /// Only the batch step, which reads the output, can tell whether it was MPI's doing.
    fn leave_account_of_kill(&mut self) {
        if !self.has_last_step_failed() {
            let account = Account {
                was_killed: true,
                ..self.account(&self.script())
            };
            self.memory.note(Note::FailedStep(Box::new(account)));
        }
    }

    fn forget_kill_from_outside(&mut self) {
        let was_killed = self
            .notes
            .failed_step
            .as_ref()
            .is_some_and(|it| it.was_killed);
        if was_killed && self.role == Role::Batch && !self.shows_mpi_abort() {
            self.notes.failed_step = None;
        }
    }

    fn script(&self) -> Script {
        let read = || self.task.script(&self.engine.step, self.end);
        self.script.get_or_init(read).clone()
    }

    /// Far cheaper than `script`, which follows it. Empty in any other step.
    fn batch_text(&self) -> &str {
        self.batch_text.get_or_init(|| {
            let file = self
                .task
                .command
                .first()
                .filter(|_| self.role == Role::Batch);
            let (Some(file), view) = (file.cloned(), self.task.view.afresh()) else {
                return String::new();
            };
            let read = move || Ok(view.text_or_empty(file.as_ref()));
            deadline::within(words::FOR_TAIL, "reading the script", read).unwrap_or_default()
        })
    }

    fn account(&mut self, script: &Script) -> Account {
        if self.role == Role::Batch
            && script.ends_with_mpirun()
            && let Some(Ranks { suspects, sharers }) = self.notes.ranks.take()
        {
            self.seen.suspects.splice(..0, suspects);
            self.seen.sharers = sharers;
        }
        Account::of_step(self.engine, self.task, script, &self.seen, self.end)
    }
}
