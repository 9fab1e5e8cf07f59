//! A step's end: why it failed, or which of the suspicions that were held it confirms.

mod account;
mod evidence;
mod exit;
mod files;
mod instructions;
mod memory;
mod notes;
mod output;
pub mod suspects;
mod words;

use std::{
    ffi::OsString,
    sync::Arc,
    time::{Duration, Instant},
};

use host::deadline;
use preflight_core::{
    checks,
    code::{Code, Grade, Severity},
    failure::{self, last_words::LastWords, symptom::Symptom},
    message,
    model::{environment::Environment, finding::Finding},
    moment::Moment,
    rules,
};
use wire::{
    message::Explaining,
    observation::Observation,
    state::JobFolder,
    step::{Step, StepId},
};

use self::{account::Account, evidence::Case, memory::Seen, notes::Notes, words::Words};
pub use self::{exit::Exit, memory::Memory, notes::Note, output::Output, words::prepare};
use crate::{engine::Engine, shell::Script, view::View};

/// After a shorter step, the message from its start is still in sight, and no time was lost.
const WORTH_REPEATING: Duration = Duration::from_secs(10);
/// A shorter step may have used its GPU unseen.
const LONG_ENOUGH_TO_SEE: Duration = Duration::from_secs(3);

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

/// Who judges a step's outcome.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It judges the job, by its output.
    Batch,
    /// No batch script started it, so it judges itself by its status.
    Lone,
    /// The batch step is on this node, and judges it.
    BesideBatch,
    /// The batch step is on another node, and cannot see this one's faults.
    AwayFromBatch,
}

impl Role {
    pub fn of(step: &Step, environment: &Environment) -> Self {
        if step.id == StepId::Batch {
            Self::Batch
        } else if JobFolder::of(step.job, step.uid)
            .step_file(StepId::Batch)
            .exists()
        {
            Self::BesideBatch
        } else if host::step::is_in_batch_job(step, environment) {
            Self::AwayFromBatch
        } else {
            Self::Lone
        }
    }

    pub fn speaks_for_the_job(self) -> bool {
        matches!(self, Self::Batch | Self::Lone)
    }
}

/// The suspicion, with what has confirmed it.
pub fn confirmed_by_idleness(suspicion: Finding) -> Finding {
    suspicion.evidence(["nothing in the job has been seen to use a GPU on this node"])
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
    ends_in_mid_line: bool,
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
    if role == Role::Batch || matches!(exit, Exit::Failed(_)) || !notes.suspicions.is_empty() {
        ask_for_time();
    }
    let mut ending = Ending {
        engine,
        task,
        memory,
        role,
        seen,
        notes,
        end: Instant::now() + Explaining::LONGEST,
        ends_in_mid_line: false,
    };
    // A terminal's status is that of whatever was typed last.
    let exit = match exit {
        Exit::Failed(_) if task.observation.has_terminal && task.command.len() == 1 => {
            Exit::Success
        }
        exit => exit,
    };
    let findings = ending.findings(exit);
    ending.tell(findings, exit)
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
        let words = reads_output
            .then(|| Words::of_job(&self.task.output, length))
            .flatten();
        self.ends_in_mid_line = words.as_ref().is_some_and(|words| words.ends_in_mid_line);

        match (exit, words) {
            (Exit::Ended, _) => Vec::new(),
            (_, Some(words)) if words.found.is_cancelled => Vec::new(),
            (Exit::Success, words) => {
                match words.and_then(|words| self.cause_of_hidden_failure(&words)) {
                    Some(cause) => vec![cause],
                    None => self.idle_gpus(),
                }
            }
            (Exit::Failed(symptom), Some(words)) => {
                Vec::from_iter(self.cause_in_output(words, symptom))
            }
            (Exit::Failed(_), None) if self.role == Role::BesideBatch => {
                let account = self.account(&self.script());
                self.memory.note(Note::FailedStep(Box::new(account)));
                Vec::new()
            }
            (Exit::Failed(symptom), None) => self.causes_by_status(symptom),
        }
    }

    fn script(&self) -> Script {
        let FirstTask {
            command,
            environment,
            view,
            ..
        } = self.task.clone();
        if self.engine.step.container {
            return Script::default();
        }
        let read = move || Ok(Script::read(&view, &command, &environment));
        deadline::until(self.end, "reading the script", read).unwrap_or_default()
    }

    fn account(&mut self, script: &Script) -> Account {
        Account::of_step(self.engine, self.task, script, &self.seen, self.end)
    }

    fn cause_in_output(&mut self, mut words: Words, symptom: Symptom) -> Option<Finding> {
        if words.found.have_own_reason && words.found.last.is_empty() {
            return None;
        }
        let script = self.script();
        if words.found.last.is_empty() {
            words =
                Words::in_files_of(&script, &self.task.view, self.memory.started).unwrap_or(words);
        }
        // A program that the shell became dies without a word.
        if words.found.last.is_empty() && symptom == Symptom::IllegalInstruction {
            words.found = LastWords::of_symptoms(&[symptom]);
        }
        self.cause_of(&words, &script)
    }

    /// A script goes on after its program has died, and exits 0. So does one that prints an old
    /// log, so the words must be those of a program that this one started.
    fn cause_of_hidden_failure(&mut self, words: &Words) -> Option<Finding> {
        let are_a_steps = words.found.are_a_steps && self.notes.failed_step.is_some();
        if !are_a_steps && (!words.found.show_death || self.notes.used_gpu) {
            return None;
        }
        let script = self.script();
        let is_named = |started: &crate::shell::Started| {
            suspects::is_named_in(&words.text, &suspects::name_of(&started.words))
        };
        if !are_a_steps && !script.programs.iter().any(is_named) {
            return None;
        }
        self.cause_of(words, &script)
            .filter(|cause| cause.code != Code::CauseUnknown)
    }

    fn cause_of(&mut self, words: &Words, script: &Script) -> Option<Finding> {
        if words.found.last.is_empty() {
            return None;
        }
        let is_steps = words.found.are_a_steps && !words.found.has(Symptom::StepRefused);
        let mut account = match self.notes.failed_step.take().filter(|_| is_steps) {
            Some(account) => account,
            None => self.account(script),
        };
        let is_narrowed = suspects::narrow(&mut account.suspects, &words.text);
        let knows_software = account
            .suspects
            .iter()
            .any(|it| it.facts.software.known().is_some());
        if (!is_narrowed || !knows_software)
            && !account.uses_container
            && let Some(suspect) =
                suspects::of_traceback(self.engine, self.task, &words.text, self.end)
        {
            account.suspects.insert(0, suspect);
        }
        // Another program's fault does not explain this one's failure.
        let mut known = host::step::findings(&self.engine.step, account.step);
        let held = self
            .notes
            .suspicions
            .iter()
            .filter(|(step, _)| *step == account.step);
        known.extend(held.map(|(_, finding)| finding.clone()));
        known.retain(|finding| {
            !(is_narrowed && knows_software && finding.grade == Grade::Suspected)
        });

        let case = Case {
            task: self.task,
            script,
            words: &words.found,
            end: self.end,
        };
        failure::explain(&words.found, &case.gather(self.engine, account, known))
    }

    /// Without the output, a failure is put down only to what would have caused one.
    fn causes_by_status(&mut self, symptom: Symptom) -> Vec<Finding> {
        let script = self.script();
        let account = self.account(&script);
        let words = LastWords::of_symptoms(&[symptom]);
        let case = Case {
            task: self.task,
            script: &script,
            words: &words,
            end: self.end,
        };
        let failure = case.gather(self.engine, account, Vec::new());
        if let Some(cause) = failure::explain(&words, &failure) {
            return vec![cause];
        }
        if self.notes.drop_suspicions() || failure.programs.iter().any(checks::has_sound_build) {
            return Vec::new();
        }
        let held = self
            .notes
            .suspicions
            .iter()
            .map(|(_, finding)| finding.clone());
        let mut findings: Vec<Finding> = held
            .filter(|it| self.role == Role::Lone || it.severity == Severity::Error)
            .collect();
        for finding in failure.programs.iter().flat_map(checks::run) {
            if finding.is_suspicion()
                && finding.severity == Severity::Error
                && !findings.iter().any(|other| other.code == finding.code)
            {
                findings.push(finding);
            }
        }
        findings
            .into_iter()
            .map(|finding| failure::more_exactly(finding, &failure))
            .collect()
    }

    fn idle_gpus(&mut self) -> Vec<Finding> {
        let Engine { step, policy, .. } = &*self.engine;
        let is_watched = policy.config.watch && step.gpus.is_some();
        if !is_watched || !self.role.speaks_for_the_job() || self.notes.used_gpu {
            return Vec::new();
        }
        let mut held: Vec<Finding> = self
            .notes
            .suspicions
            .iter()
            .map(|(_, it)| it.clone())
            .collect();
        held.retain(|finding| finding.code != Code::GpuNotRequested);
        if !held.is_empty() && !self.notes.could_use_gpu {
            // A program that lives under a second is in the script, if nowhere else.
            let script = self.script();
            let mut programs = suspects::of_script(self.engine, self.task, &script, self.end);
            programs.retain(|program| {
                !self
                    .seen
                    .suspects
                    .iter()
                    .any(|seen| seen.name == program.name && seen.facts.runs_cuda_build())
            });
            if !programs
                .iter()
                .any(|program| checks::has_sound_build(&program.facts))
            {
                return held.into_iter().map(confirmed_by_idleness).collect();
            }
        }
        let watched = self.memory.started.elapsed();
        Vec::from_iter((watched >= LONG_ENOUGH_TO_SEE).then(|| rules::gpu_unused(watched)))
    }

    fn tell(&self, findings: Vec<Finding>, exit: Exit) -> String {
        let Engine { step, policy, .. } = &*self.engine;
        let is_long = self.memory.started.elapsed() >= WORTH_REPEATING;
        let mut findings: Vec<Finding> = findings
            .into_iter()
            .filter_map(|finding| policy.rate(finding))
            .collect();
        if findings
            .iter()
            .all(|finding| finding.code == Code::GpuUnused)
            && is_long
            && !self.notes.drop_suspicions()
            && step.gpus.is_some()
        {
            // It was told long ago, and the time since then is lost to the same cause.
            let kept_gpu_idle = |it: &&Finding| it.stands_as(Severity::Error) || it.is_suspicion();
            findings.splice(..0, self.seen.told.iter().find(kept_gpu_idle).cloned());
        }
        if findings.is_empty() {
            return String::new();
        }

        let mut told = self.seen.told.clone();
        if self.role == Role::Batch {
            told.extend(
                host::step::records(step)
                    .into_iter()
                    .flat_map(|record| record.findings),
            );
        } else {
            told.extend(host::step::findings(step, step.id));
        }
        let is_news = |finding: &Finding| {
            !told
                .iter()
                .any(|other| other.matters() && other.key() == finding.key())
        };
        findings.retain(|finding| is_long || is_news(finding));
        let may_repeat = matches!(exit, Exit::Failed(_)) && self.role == Role::Batch;
        let is_shown =
            |finding: &&Finding| (is_news(finding) || may_repeat) && policy.shows_at_end(finding);
        let text: String = findings
            .iter()
            .filter(is_shown)
            .map(|finding| message::finding(finding, &step.node))
            .collect();
        if !findings.is_empty() {
            self.memory.record(Moment::End, findings);
        }
        if self.ends_in_mid_line && !text.is_empty() {
            format!("\n{text}")
        } else {
            text
        }
    }
}
