//! Explains the programs that died with their stderr in a log, and writes to the logs at the end.

use std::time::{Duration, SystemTime};

use host::deadline;
use preflight_core::{code::Code, failure::lines::Weight, model::finding::Finding};

use super::{
    Ending, Role,
    logs::{self, Letter, Log, MOST_LOGS},
    memory::SeenLog,
    suspects,
    words::{self, Words},
};
use crate::shell::{self, Script, Started};

/// A step that fails this soon after a program's death has failed of it, whatever else it says.
const JUST_BEFORE: Duration = Duration::from_secs(30);
/// File systems keep time coarsely, and by their server's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// What stands around the list of a failed rule's logs.
const SNAKEMAKES_LOGS: (&str, &str) = ("log: ", " (check log file(s) for error details)");

/// What the step's own output and status say.
#[derive(Clone, Copy, PartialEq)]
pub enum StepEnd {
    Succeeded,
    Failed,
    /// An exception with no known symptom ends its output, as when a workflow's rule has failed.
    FailedWithReason,
}

/// A log that ends in known words.
#[derive(Clone)]
struct Death {
    log: Log,
    words: Words,
    age: Duration,
}

impl Ending<'_> {
    /// The causes, the latest first. Each is also addressed to its log.
    pub(super) fn causes_in_logs(&mut self, end: StepEnd) -> Vec<Finding> {
        let has_succeeded = end == StepEnd::Succeeded;
        let has_worked = has_succeeded && self.notes.used_gpu && !self.has_last_step_failed();
        if !self.engine.policy.config.read_output || has_worked {
            return Vec::new();
        }
        // A healthy end must stay cheap, and following a script is not.
        if has_succeeded && self.seen.logs.is_empty() && !self.script_redirects() {
            return Vec::new();
        }
        let script = (!has_succeeded || self.seen.logs.is_empty()).then(|| self.script());
        let mut deaths = self.deaths(script.as_ref(), has_succeeded);
        // Words that show no death count only as the very last of a step that failed.
        let newest = deaths.first().map(|death| death.log.clone());
        deaths.retain(|death| {
            let found = &death.words.found;
            let is_error = found.last.iter().any(|hit| hit.weight >= Weight::Error);
            let is_last = newest.as_ref() == Some(&death.log)
                && match end {
                    StepEnd::Succeeded => false,
                    StepEnd::Failed => true,
                    StepEnd::FailedWithReason => is_error && found.lines_after == 0,
                };
            !found.last.is_empty() && !found.is_cancelled && (found.show_death || is_last)
        });
        if deaths.is_empty() {
            return Vec::new();
        }
        let script = self.script();
        let has_ended_the_step = |death: &Death| match end {
            StepEnd::Succeeded => {
                death.words.found.lines_after == 0 && self.was_last(death, &script)
            }
            StepEnd::Failed => true,
            // A script that names the log has gone on after it, and died of something else.
            StepEnd::FailedWithReason => {
                let is_scripts =
                    self.role == Role::Batch && script.error_files.contains(&death.log.path);
                death.age <= JUST_BEFORE && !is_scripts
            }
        };
        if !deaths.iter().any(has_ended_the_step) {
            return Vec::new();
        }

        let mut causes: Vec<Finding> = Vec::new();
        for Death { log, words, .. } in deaths {
            let cause = self.cause_of(&words, &script);
            // An srun step may have seen the cause, and written it there.
            let wants_note = !has_succeeded && !words.text.contains("\ngpu-preflight: ");
            let Some(cause) = cause.filter(|it| wants_note || it.code != Code::CauseUnknown) else {
                continue;
            };
            let policy = &self.engine.policy;
            if let Some(rated) = policy.rate(cause.clone())
                && policy.shows_at_end(&rated)
            {
                self.letters
                    .push(Letter::new(log, &rated, &self.engine.step.node));
            }
            if causes.iter().all(|other| other.code != cause.code) {
                causes.push(cause);
            }
        }
        causes
    }

    /// A rule whose program dies at once is never seen alive, but its workflow names the log.
    pub(super) fn add_logs_named_in(&mut self, output: &str) {
        let lists = output.lines().filter_map(|line| {
            let (before, after) = SNAKEMAKES_LOGS;
            line.trim().strip_prefix(before)?.strip_suffix(after)
        });
        for name in lists.flat_map(|list| list.split(", ")).take(MOST_LOGS) {
            let path = self.task.view.absolute(name.as_ref());
            if self.seen.logs.iter().all(|seen| seen.log.path != path) {
                let (log, was_followed) = (Log::named(path), false);
                self.seen.logs.push(SeenLog { log, was_followed });
            }
        }
    }

    /// Whether the batch script's own text sends any stderr to a file.
    fn script_redirects(&self) -> bool {
        let text = self.batch_text();
        if !text.contains("2>") && !text.contains("&>") {
            return false;
        }
        let text = text.to_owned();
        let split = move || {
            let is_file = |target: &String| !target.starts_with("/dev/");
            let commands = shell::simple_commands(&text);
            Ok(commands
                .iter()
                .any(|it| it.errors_to.as_ref().is_some_and(is_file)))
        };
        deadline::within(words::FOR_TAIL, "reading the script", split).unwrap_or(false)
    }

    /// The ends of the logs that were written since the step began, the newest first.
    fn deaths(&self, script: Option<&Script>, has_succeeded: bool) -> Vec<Death> {
        let mut logs: Vec<Log> = self.seen.logs.iter().map(|it| it.log.clone()).collect();
        // A program that dies at once is never seen alive.
        let named = script.iter().flat_map(|it| it.error_files.iter().rev());
        for path in named.take(MOST_LOGS) {
            if logs.iter().all(|log| log.path != *path) {
                logs.push(Log::named(path.clone()));
            }
        }
        if logs.is_empty() {
            return Vec::new();
        }
        let length = if has_succeeded {
            words::AFTER_SUCCESS
        } else {
            words::AFTER_FAILURE
        };
        let view = self.task.view.afresh();
        let read = move || {
            let with_tail = |log: Log| Some((log.tail(&view, length)?, log));
            Ok(logs.into_iter().filter_map(with_tail).collect::<Vec<_>>())
        };
        let tails = deadline::within(words::FOR_TAIL, "reading the logs", read).unwrap_or_default();
        let now = SystemTime::now();
        // After a success, doubt about whose words they are means silence.
        let slack = if has_succeeded {
            Duration::ZERO
        } else {
            CLOCK_SLACK
        };
        let oldest = self.memory.started.elapsed() + slack;
        let mut deaths = Vec::new();
        for ((tail, written), log) in tails {
            let age = now.duration_since(written).unwrap_or_default();
            if age <= oldest {
                let words = Words::of_tail(&tail, false);
                deaths.push(Death { log, words, age });
            }
        }
        deaths.sort_by_key(|death| death.age);
        deaths
    }

    /// If another program followed it, the job has gone on without it.
    fn was_last(&self, death: &Death, script: &Script) -> bool {
        // With nothing after it to hide its status, or no word from its srun, it only printed that.
        let is_quiet_step = script.ends_with_srun() && !death.words.found.are_a_steps;
        if script.commands_after_last == 0 || is_quiet_step || script.tests_last {
            return false;
        }
        if script.ends_with_srun() && self.has_last_step_failed() {
            return true;
        }
        let is_named = |program: &Started| {
            suspects::is_named_in(&death.words.text, &suspects::name_of(&program.words))
        };
        let seen = self.seen.logs.iter().find(|it| it.log == death.log);
        match script.programs.iter().rposition(is_named) {
            Some(at) => at + 1 == script.programs.len() && seen.is_none_or(|it| !it.was_followed),
            None => seen.is_some_and(|it| !it.was_followed),
        }
    }

    /// Writes what is due, and the held suspicions that are among `findings`.
    pub(super) fn write_to_logs(&mut self, findings: &[Finding]) {
        let mut letters = self.memory.due_letters();
        letters.append(&mut self.letters);
        let is_confirmed = |held: &&Letter| findings.iter().any(|it| it.code == held.code);
        letters.extend(self.notes.letters.iter().filter(is_confirmed).cloned());
        if !letters.is_empty() {
            logs::deliver(letters, &self.task.view);
        }
    }
}
