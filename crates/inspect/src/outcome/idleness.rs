//! What it means that a step has succeeded without its GPUs.

use std::time::Duration;

use preflight_core::{checks, code::Code, model::finding::Finding, rules};
use wire::step::StepId;

use super::{
    Ending,
    suspects::{self, Suspect},
};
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
        if !self.notes.suspicions.is_empty() && !self.notes.could_use_gpu {
            let confirmed = self.confirmed_suspicions();
            if !confirmed.is_empty() {
                return confirmed;
            }
        }
        let watched = self.memory.started.elapsed();
        Vec::from_iter((watched >= LONG_ENOUGH_TO_SEE).then(|| rules::gpu_unused(watched)))
    }

    fn confirmed_suspicions(&mut self) -> Vec<Finding> {
        // A program that lives under a second is in the script, if nowhere else. But what a CUDA
        // build showed as it ran overrules what its files predict.
        let script = self.script();
        let programs = suspects::of_script(self.engine, self.task, &script, self.end);
        let was_seen = |program: &Suspect| {
            self.seen
                .suspects
                .iter()
                .any(|seen| seen.name == program.name && seen.facts.runs_cuda_build())
        };
        if programs
            .iter()
            .any(|program| !was_seen(program) && checks::has_sound_build(&program.facts))
        {
            return Vec::new();
        }
        // The script's own work may have been to prepare for sruns on the job's other nodes.
        let may_work_elsewhere = script.at_last_srun.is_some()
            && self.task.environment.number("SLURM_JOB_NUM_NODES") > Some(1);
        let mut held = self.notes.suspicions.clone();
        held.retain(|(step, finding)| {
            finding.code != Code::GpuNotRequested && !(may_work_elsewhere && *step == StepId::Batch)
        });
        held.into_iter()
            .map(|(_, finding)| confirmed_by_idleness(finding))
            .collect()
    }
}
