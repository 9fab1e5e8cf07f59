//! What it means that a step has succeeded without its GPUs.

use std::time::Duration;

use preflight_core::{checks, code::Code, model::finding::Finding, rules};

use super::{Ending, suspects};
use crate::engine::Engine;

/// A shorter step may have used its GPU unseen.
const LONG_ENOUGH_TO_SEE: Duration = Duration::from_secs(3);

/// The suspicion, with what has confirmed it.
pub fn confirmed_by_idleness(suspicion: Finding) -> Finding {
    suspicion.evidence(["nothing in the job has been seen to use a GPU on this node"])
}

impl Ending<'_> {
    pub(super) fn idle_gpus(&mut self) -> Vec<Finding> {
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
            // What a CUDA build showed as it ran overrules what its files predict.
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
}
