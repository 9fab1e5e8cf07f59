//! Decides which reports become records. Whatever a task sends is taken as hostile.

use std::collections::HashSet;

use preflight_core::{
    code::{Code, Family, Severity},
    model::{
        finding::Finding,
        record::{Report, Stage},
    },
    policy::Policy,
};
use wire::{message::Notice, state};

use super::inbox::Sender;

/// Of different causes of `check-incomplete`, in one step.
const MOST_UNKNOWNS: usize = 4;
const MOST_STEPS_WITHOUT_GPU: usize = 8;
/// A job's causes are told apart by a hash this small, so that they cannot fill its folder.
const KINDS_OF_UNKNOWN: u32 = 127;

/// A note's key becomes a file's name, and the file is in RAM. So a job can leave under 1 MB.
pub fn is_fit_to_keep(Notice { key, text, .. }: &Notice) -> bool {
    const LARGEST_SUSPICION: usize = 8 << 10;
    let is_suspicion = Code::NAMES.contains(&key.as_str()) && text.len() <= LARGEST_SUSPICION;
    is_suspicion || state::NOTES.contains(&key.as_str())
}

pub struct Filter<'a, F> {
    policy: &'a Policy,
    /// True the first time that any of the job's steps gives it a key.
    is_first_in_job: F,
    seen_in_step: HashSet<String>,
    unknowns: usize,
    has_outcome: bool,
}

impl<'a, F: Fn(&str) -> bool> Filter<'a, F> {
    pub fn new(policy: &'a Policy, is_first_in_job: F) -> Self {
        Self {
            policy,
            is_first_in_job,
            seen_in_step: HashSet::new(),
            unknowns: 0,
            has_outcome: false,
        }
    }

    /// The report, cleaned and rated by the site's config, if it is a GPU job's first or has news.
    pub fn admit(&mut self, text: &str, sender: Sender) -> Option<Report> {
        let mut report = serde_json::from_str::<Report>(text).ok()?.cleaned();
        report.findings = report
            .findings
            .into_iter()
            .filter_map(|finding| self.rate(finding))
            .collect();
        // A step has one end. Its cause may have been logged before, but not the time that it cost.
        if report.stage == Stage::End {
            let is_first = matches!(sender, Sender::Inspector)
                && !std::mem::replace(&mut self.has_outcome, true);
            report
                .findings
                .retain(|finding| finding.code != Code::GpuUnused || self.is_new(finding));
            return (is_first && !report.findings.is_empty()).then_some(report);
        }
        let mut has_news = !report.gpus.is_empty() && (self.is_first_in_job)("record");
        for finding in &report.findings {
            let is_notable = finding.would_repair
                || [Code::GpuUnused, Code::StepWithoutGpu].contains(&finding.code);
            has_news |= (finding.matters() || is_notable) && self.is_new(finding);
        }
        has_news.then_some(report)
    }

    /// A suspicion that is still held is sent as a note, only to say what `fix` would have done.
    fn rate(&self, finding: Finding) -> Option<Finding> {
        let is_preview = finding.would_repair && finding.severity == Severity::Note;
        let mut rated = self.policy.rate(finding)?;
        if is_preview {
            rated.severity = Severity::Note;
        }
        Some(rated)
    }

    /// A fault of the step is logged once a step. The rest is the same for every step, and is
    /// logged once a job.
    fn is_new(&mut self, finding: &Finding) -> bool {
        if finding.concerns_user() && finding.code.rule().family != Family::Node {
            return self.seen_in_step.insert(finding.key());
        }
        if finding.code == Code::StepWithoutGpu {
            let is_free = |slot| (self.is_first_in_job)(&format!("without GPU {slot}"));
            return self.seen_in_step.insert(finding.key())
                && (0..MOST_STEPS_WITHOUT_GPU).any(is_free);
        }
        if finding.code != Code::CheckIncomplete {
            return (self.is_first_in_job)(&format!("record {}", finding.key()));
        }
        let hash = finding.message.bytes().fold(0_u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        let is_new = self.unknowns < MOST_UNKNOWNS
            && (self.is_first_in_job)(&format!("unknown {}", hash % KINDS_OF_UNKNOWN));
        self.unknowns += usize::from(is_new);
        is_new
    }

    /// The codes in `report` that this node has not yet written for the job.
    pub fn to_annotate(&self, report: &Report) -> Vec<Code> {
        let codes = report
            .findings
            .iter()
            .filter(|finding| finding.concerns_user())
            .map(|finding| finding.code);
        codes
            .filter(|code| (self.is_first_in_job)(&format!("annotate {code}")))
            .collect()
    }

    /// Whether the job has yet to be shown the notice with this key. The key becomes a file's name,
    /// so only those that we know are remembered.
    pub fn is_untold(&self, key: &str) -> bool {
        let is_known = key == "summary" || Code::NAMES.contains(&key);
        !is_known || (self.is_first_in_job)(&format!("say {key}"))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use preflight_core::{code::Severity, model::config::Config};

    use super::*;

    fn report(code: &str, message: &str) -> String {
        format!(
            r#"{{"gpus":[{{}}],"findings":[{{"code":"{code}","severity":"note","message":"{message}"}}]}}"#
        )
    }

    fn new_job() -> impl Fn(&str) -> bool {
        let seen = RefCell::new(HashSet::new());
        move |key| seen.borrow_mut().insert(key.to_owned())
    }

    #[test]
    fn the_users_findings_repeat_in_each_step_and_the_rest_do_not() {
        let (policy, job) = (Policy::new(Config::default(), None), new_job());
        let reports = [
            r#"{"gpus":[{}]}"#.to_owned(),
            report("gpu-denied", ""),
            report("mask-order", ""),
            report("check-incomplete", ""),
        ];
        let admitted = |filter: &mut Filter<_>| {
            reports
                .each_ref()
                .map(|report| filter.admit(report, Sender::Process).is_some())
        };
        let mut first = Filter::new(&policy, &job);
        assert_eq!(admitted(&mut first), [true; 4]);
        assert_eq!(admitted(&mut first), [false; 4]);
        assert_eq!(
            admitted(&mut Filter::new(&policy, &job)),
            [false, true, false, false]
        );
    }

    #[test]
    fn a_task_chooses_neither_codes_nor_severity_nor_how_much_is_logged() {
        let policy = Policy::new(Config::default(), None);
        let mut filter = Filter::new(&policy, new_job());
        assert_eq!(
            filter
                .admit(&report("made-up", ""), Sender::Process)
                .unwrap()
                .findings,
            []
        );
        assert!(
            filter
                .admit(&report("made-up", ""), Sender::Process)
                .is_none()
                && filter.admit("[", Sender::Process).is_none()
        );
        let finding = &filter
            .admit(&report("gpu-denied", r"a\nb"), Sender::Process)
            .unwrap()
            .findings[0];
        assert_eq!(
            (finding.severity, finding.message.as_str()),
            (Severity::Error, r"a\nb")
        );
        let flood = (0..1000).filter_map(|number| {
            filter.admit(
                &report("check-incomplete", &number.to_string()),
                Sender::Process,
            )
        });
        assert_eq!(flood.count(), MOST_UNKNOWNS);
    }
}
