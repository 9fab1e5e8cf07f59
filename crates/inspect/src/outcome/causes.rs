//! Finds why a step failed.

use std::ffi::OsString;

use preflight_core::{
    checks,
    code::{Code, Grade, Severity},
    failure::{self, Failure, last_words::LastWords, lines::Hit, symptom::Symptom},
    model::finding::Finding,
};

use super::{Ending, Role, evidence::Case, redirected::StepEnd, suspects, words::Words};
use crate::{
    launch::launchers,
    shell::{Script, Started},
};

/// With more lines after a step's failure, the script has done something else in its place.
const AFTER_STEP: usize = 3;

impl Ending<'_> {
    pub(super) fn causes_in_output(&mut self, mut words: Words, symptom: Symptom) -> Vec<Finding> {
        self.add_logs_named_in(&words.text);
        if self.has_got_over(&words) {
            words.found.last.clear();
        }
        // srun's report of the failure can come long before the last of many ranks' words.
        words.found.are_a_steps |= self.has_last_step_failed() && self.script().ends_with_srun();
        let has_own_words = !words.found.last.is_empty();
        let end = if words.found.have_own_reason {
            StepEnd::FailedWithReason
        } else {
            StepEnd::Failed
        };
        // A workflow may repeat a log's words in its own output, and the log is still to be told.
        let in_logs = if has_own_words && self.seen.logs.is_empty() {
            Vec::new()
        } else {
            self.causes_in_logs(end)
        };
        if !has_own_words {
            if !in_logs.is_empty() {
                return in_logs;
            }
            let Some(sign) = self.sign_without_words(&words, symptom) else {
                return Vec::new();
            };
            words.found = LastWords {
                last: vec![sign],
                earlier: words.found.earlier,
                ..LastWords::default()
            };
        }
        let cause = self.cause_of(&words, &self.script());
        match cause {
            Some(cause) if cause.code != Code::CauseUnknown || in_logs.is_empty() => vec![cause],
            _ => in_logs,
        }
    }

    /// A program that the shell became dies without a word. So does an `mpirun` that finds itself
    /// inside MPI, or whose caller keeps its words.
    fn sign_without_words(&self, words: &Words, symptom: Symptom) -> Option<Hit> {
        let is_mute = !words.found.have_own_reason;
        if is_mute && matches!(symptom, Symptom::IllegalInstruction | Symptom::Segfault) {
            return Some(Hit::of(symptom));
        }
        if is_mute && self.script().ends_with_mpirun() {
            return Some(Hit::of(Symptom::SilentMpirun));
        }
        let reported = words.found.silent_mpirun.clone();
        let has_given_up = is_mute || words.found.are_raised;
        reported.or_else(|| has_given_up.then(|| self.mpirun_in_drivers_files())?)
    }

    /// Whether the words are those of a command that the script expects to fail, and it has gone on
    /// to other work.
    fn has_got_over(&self, words: &Words) -> bool {
        if words.found.last.is_empty() || words.found.lines_after == 0 {
            return false;
        }
        let is_speaker = |name: &String| match name.as_str() {
            "srun" => words.found.has(Symptom::StepRefused),
            name => suspects::is_named_in(&words.text, name),
        };
        let script = self.script();
        // Words that name no program may be that one's too, if another has printed more since.
        let is_lasts = words.found.are_a_steps
            || words.found.lines_after <= script.commands_after_last
            || is_speaker(&suspects::name_of(script.last_command()));
        script
            .got_over
            .iter()
            .any(|name| !is_lasts || is_speaker(name))
    }

    /// A script goes on after its program has died, and exits 0. So does one that prints an old
    /// log, so the words must be those of a program that this one started.
    pub(super) fn cause_of_hidden_failure(&mut self, words: &Words) -> Option<Finding> {
        let found = &words.found;
        let are_a_steps = (self.has_last_step_failed() || has_no_step(found))
            && found.are_a_steps
            && (found.lines_after <= AFTER_STEP || found.are_a_launchers);
        // One that has reached a GPU may have printed an exception that it got over.
        let are_a_programs = found.end_in_an_abort || (found.show_death && !self.notes.used_gpu);
        if !are_a_steps && !are_a_programs && !found.are_a_launchers {
            return None;
        }
        let script = self.script();
        let were_last = if are_a_steps {
            is_last_step(found, &script)
        } else {
            (are_a_programs && is_last_program(words, &script))
                || (found.are_a_launchers && ends_with_only_launcher(&script))
        };
        if !were_last || script.tests_last {
            return None;
        }
        self.cause_of(words, &script)
            .filter(|cause| cause.code != Code::CauseUnknown)
    }

    /// Ranks under another MPI's `mpirun` may run as copies, and succeed before the watcher looks.
    pub(super) fn foreign_mpirun(&mut self) -> Option<Finding> {
        let text = self.batch_text();
        if !text.contains("mpirun") && !text.contains("mpiexec") {
            return None;
        }
        let script = self.script();
        let is_sure_to_run =
            !script.is_last_conditional && !script.tests_last && !script.may_end_before_last;
        let last = script
            .programs
            .last()
            .filter(|_| script.ends_with_mpirun() && is_sure_to_run)?;
        let suspect = suspects::read(self.engine, self.task, last, self.end);
        let mut findings = checks::run(&suspect.facts).into_iter();
        findings.find(|it| it.code == Code::MpiLauncherMismatch)
    }

    pub(super) fn cause_of(&mut self, words: &Words, script: &Script) -> Option<Finding> {
        let has_one_program = script.programs.len() + script.sruns.len() == 1;
        if words.found.last.is_empty() || (words.found.may_be_a_childs && !has_one_program) {
            return None;
        }
        let are_a_steps = words.found.are_a_steps && !has_no_step(&words.found);
        let failed_step = self.notes.failed_step.take().filter(|_| are_a_steps);
        let has_failed_elsewhere = are_a_steps && failed_step.is_none();
        let mut account = failed_step.unwrap_or_else(|| self.account(script));

        let mut known = host::step::findings(&self.engine.step, account.step);
        let held = self
            .notes
            .suspicions
            .iter()
            .filter(|(step, _)| *step == account.step);
        known.extend(held.map(|(_, finding)| finding.clone()));
        if account.narrow_to(&words.text) {
            // Another program's fault does not explain this one's failure.
            known.retain(|finding| finding.grade != Grade::Suspected);
        } else if !account.uses_container {
            let suspect = suspects::of_traceback(self.engine, self.task, &words.text, self.end);
            account.suspects.splice(..0, suspect);
        }

        let case = Case {
            task: self.task,
            script,
            words: &words.found,
            end: self.end,
        };
        let failure = Failure {
            is_elsewhere: has_failed_elsewhere,
            ..case.gather(self.engine, account, known)
        };
        let cause = failure::explain(&words.found, &failure)?;
        // This node's facts rule nothing out for another's.
        (cause.code != Code::CauseUnknown || !has_failed_elsewhere).then_some(cause)
    }

    /// Without the output, a failure is put down only to what would have caused one.
    pub(super) fn causes_by_status(&mut self, symptom: Symptom) -> Vec<Finding> {
        let is_error = |finding: &Finding| finding.stands_as(Severity::Error);
        if self.seen.told.iter().any(is_error) {
            return Vec::new();
        }
        let script = self.script();
        let account = self.account(&script);
        let words = match symptom {
            Symptom::Segfault => LastWords::of_symptoms(&[symptom, Symptom::Unread]),
            _ => LastWords::of_symptoms(&[symptom]),
        };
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
        // The last program of a wrapper may be one whose MPI is sure to abort.
        let of_last = failure
            .programs
            .first()
            .map(checks::run)
            .unwrap_or_default();
        if let Some(abort) = of_last.into_iter().find(|it| it.code == Code::PmiMismatch) {
            return vec![abort];
        }
        if self.notes.drop_suspicions() || failure.programs.iter().any(checks::has_sound_build) {
            return Vec::new();
        }
        let held = self.notes.suspicions.iter().map(|(_, it)| it.clone());
        let held = held.filter(|it| self.role == Role::Lone || is_error(it));
        let unseen = failure.programs.iter().flat_map(checks::run);
        let mut findings: Vec<Finding> = held
            .chain(unseen.filter(|it| it.is_suspicion() && is_error(it)))
            .collect();
        findings.sort_by_key(|finding| finding.code);
        findings.dedup_by_key(|finding| finding.code);
        let more_exactly = |finding| failure::more_exactly(finding, &failure);
        findings.into_iter().map(more_exactly).collect()
    }
}

/// srun gave up before it had a step.
fn has_no_step(words: &LastWords) -> bool {
    words.has(Symptom::StepRefused) || words.has(Symptom::MpiPlugin)
}

/// A refusal leaves no note, so nothing shows whether a later srun has taken its place.
fn is_last_step(words: &LastWords, script: &Script) -> bool {
    let is_only_srun = script.sruns.len() == 1 && !script.prints_files;
    !script.has_program_after_srun && (is_only_srun || !has_no_step(words))
}

/// If a program followed, or more text than the script's own, the job has gone on.
fn is_last_program(words: &Words, script: &Script) -> bool {
    let is_named =
        |last: &Started| suspects::is_named_in(&words.text, &suspects::name_of(&last.words));
    let is_only_speaker = script.programs.len() == 1 && !script.prints_files;
    (is_only_speaker || script.programs.last().is_some_and(is_named))
        && script.commands_after_last >= words.found.lines_after.max(1)
}

/// If it ran once, and nothing took its place, a launcher's account of a failure is its own,
/// however long that is.
fn ends_with_only_launcher(script: &Script) -> bool {
    let is_launch = |words: &[OsString]| words.first().is_some_and(launchers::is_mentioned_in);
    let launches = script.programs.iter().filter(|it| is_launch(&it.words));
    is_launch(script.last_command())
        && launches.count() == 1
        && !script.is_last_conditional
        && script.commands_after_last > 0
        && !script.prints_files
}
