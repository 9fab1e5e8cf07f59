//! Decides which of an outcome's findings are recorded, and which are printed.

use std::time::Duration;

use preflight_core::{
    code::{Code, Severity},
    message,
    model::finding::Finding,
    moment::Moment,
};

use super::{Ending, Exit, Role};
use crate::engine::Engine;

/// After a shorter step, the message from its start is still in sight, and no time was lost.
const WORTH_REPEATING: Duration = Duration::from_secs(10);

impl Ending<'_> {
    /// Records the findings, and gives the text for the job.
    pub(super) fn tell(&self, findings: Vec<Finding>, exit: Exit) -> String {
        let Engine { step, policy, .. } = &*self.engine;
        let is_long = self.memory.started.elapsed() >= WORTH_REPEATING;
        let mut findings: Vec<Finding> = findings
            .into_iter()
            .filter_map(|it| policy.rate(it))
            .collect();
        let is_explained = findings
            .iter()
            .any(|finding| finding.code != Code::GpuUnused);
        // The record of a long step's end carries its lost time, even if its cause is old news.
        if is_long && !is_explained {
            findings.splice(..0, self.known_cause_of_idleness());
        }
        if findings.is_empty() {
            return String::new();
        }

        let told = self.told();
        let is_news = |finding: &Finding| !told.contains(&finding.key());
        findings.retain(|finding| is_long || is_news(finding));
        // A failed job's cause belongs after its last words.
        let may_repeat =
            matches!(exit, Exit::Failed(_)) && self.role == Role::Batch && is_explained;
        let mut text = String::new();
        for finding in &findings {
            if (is_news(finding) || may_repeat) && policy.shows_at_end(finding) {
                text += &message::finding(finding, &step.node);
            }
        }
        if !findings.is_empty() {
            self.memory.record(Moment::End, findings);
        }
        if self.ends_in_mid_line && !text.is_empty() {
            text.insert(0, '\n');
        }
        text
    }

    fn known_cause_of_idleness(&self) -> Option<Finding> {
        let was_idle = self.engine.step.gpus.is_some()
            && self.engine.policy.config.watch
            && !self.notes.drop_suspicions();
        let keeps_gpu_idle =
            |finding: &&Finding| finding.stands_as(Severity::Error) || finding.is_suspicion();
        self.seen
            .told
            .iter()
            .find(keeps_gpu_idle)
            .filter(|_| was_idle)
            .cloned()
    }

    /// The keys of what has been printed into this step's output, which for a batch step holds
    /// that of its sruns.
    fn told(&self) -> Vec<String> {
        let step = &self.engine.step;
        let mut records = host::step::records(step);
        records
            .retain(|record| self.role == Role::Batch || record.step == Some(step.id.to_string()));
        let recorded = records.iter().flat_map(|record| &record.findings);
        let told = self.seen.told.iter().chain(recorded);
        told.filter(|finding| finding.matters())
            .map(Finding::key)
            .collect()
    }
}
