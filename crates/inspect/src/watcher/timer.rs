//! Tells a job that crawls on the CPU why, while it still runs.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use preflight_core::{code::Code, model::finding::Finding, rules};
use wire::step::Step;

use crate::outcome::{self, Memory};

pub struct Timer {
    /// `None` once nothing more can be due.
    limit: Option<Duration>,
    started: Instant,
    /// They are about the step's own command, and so hold for as long as it runs.
    from_start: Vec<Finding>,
    /// When each suspicion was first held. `None` once it has been told.
    since: HashMap<Code, Option<Instant>>,
    /// Whether an idle GPU without a cause is still to be logged.
    may_note: bool,
}

impl Timer {
    pub fn new(seconds: u64, memory: &Memory, may_note: bool) -> Self {
        let from_start = memory
            .seen()
            .notes
            .suspicions
            .into_iter()
            .map(|(_, finding)| finding);
        Self {
            limit: (seconds > 0).then_some(Duration::from_secs(seconds)),
            started: Instant::now(),
            from_start: from_start.collect(),
            since: HashMap::new(),
            may_note,
        }
    }

    /// `running` are the suspicions about processes that have not ended.
    pub fn overdue<'a>(
        &mut self,
        running: impl Iterator<Item = &'a Finding>,
        memory: &Memory,
        step: &Step,
    ) -> Vec<Finding> {
        let Some(limit) = self.limit else {
            return Vec::new();
        };
        let mut due = Vec::new();
        for suspicion in running.cloned().chain(self.from_start.iter().cloned()) {
            let since = self
                .since
                .entry(suspicion.code)
                .or_insert_with(|| Some(Instant::now()));
            if since.take_if(|since| since.elapsed() >= limit).is_some() {
                due.push(outcome::confirmed_by_idleness(suspicion));
            }
        }
        let is_idle_without_cause =
            self.may_note && self.since.is_empty() && self.started.elapsed() >= limit;
        if due.is_empty() && !is_idle_without_cause {
            return due;
        }

        let notes = memory.seen().notes.with_jobs(step);
        if notes.drop_suspicions() {
            due.clear();
        }
        if notes.used_gpu {
            self.limit = None;
        } else if is_idle_without_cause {
            self.may_note = false;
            due.push(rules::gpu_unused(memory.started.elapsed()));
        }
        due
    }
}
