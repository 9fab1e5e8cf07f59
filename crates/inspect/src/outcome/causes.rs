//! Finds why a step failed.

use preflight_core::{
    checks,
    code::{Code, Grade, Severity},
    failure::{self, last_words::LastWords, symptom::Symptom},
    model::finding::Finding,
};

use super::{Ending, Role, evidence::Case, suspects, words::Words};
use crate::shell::{Script, Started};

/// With more lines after a step's failure, the script has done something else in its place.
const AFTER_STEP: usize = 3;

impl Ending<'_> {
    pub(super) fn cause_in_output(
        &mut self,
        mut words: Words,
        symptom: Symptom,
    ) -> Option<Finding> {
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
    pub(super) fn cause_of_hidden_failure(&mut self, words: &Words) -> Option<Finding> {
        let are_a_steps = words.found.are_a_steps
            && self.notes.failed_step.is_some()
            && words.found.lines_after <= AFTER_STEP;
        if !are_a_steps && (!words.found.show_death || self.notes.used_gpu) {
            return None;
        }
        let script = self.script();
        // Had a program, or more text than the script's own, followed, the job would have gone on.
        let is_named = |started: &Started| {
            suspects::is_named_in(&words.text, &suspects::name_of(&started.words))
        };
        let is_last_word = script.programs.last().is_some_and(is_named)
            && script.commands_after_last >= words.found.lines_after.max(1);
        if !are_a_steps && !is_last_word {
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
        let has_failed_elsewhere = is_steps && account.step == self.engine.step.id;
        if suspects::has_traceback(&words.text)
            && !account
                .sharers
                .iter()
                .any(|name| suspects::is_named_in(&words.text, name))
        {
            account.sharers.truncate(1);
        }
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
        let cause = failure::explain(&words.found, &case.gather(self.engine, account, known))?;
        // This node's facts rule nothing out for another's.
        (cause.code != Code::CauseUnknown || !has_failed_elsewhere).then_some(cause)
    }

    /// Without the output, a failure is put down only to what would have caused one.
    pub(super) fn causes_by_status(&mut self, symptom: Symptom) -> Vec<Finding> {
        if self
            .seen
            .told
            .iter()
            .any(|finding| finding.stands_as(Severity::Error))
        {
            return Vec::new();
        }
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
}
