//! Which step judges an outcome on this node.

use preflight_core::model::environment::Environment;
use wire::{
    state::JobFolder,
    step::{Step, StepId},
};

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
