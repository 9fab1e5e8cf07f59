//! What one step leaves for the job's others on the node. The recorder keeps each note as a file,
//! and does not read it.

use std::fs;

use preflight_core::model::finding::Finding;
use serde::{Deserialize, Serialize};
use wire::{
    message::Notice,
    state::{self, JobFolder, NOTE},
    step::{Step, StepId},
};

use super::{
    account::{Account, Ranks},
    logs::{Letter, MOST_LOGS},
};

#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    UsedGpu,
    /// A program with nothing in its way has run. It may have used the GPU between two looks.
    CouldUseGpu,
    Suspicion(StepId, Finding),
    FailedStep(Box<Account>),
    Ranks(Ranks),
    /// What the logs of suspected programs are to be told, should the outcome confirm it.
    Letters(Vec<Letter>),
}

impl Note {
    /// A later note with the same key replaces it.
    pub fn notice(&self) -> Notice {
        let key = match self {
            Self::UsedGpu => state::USED_GPU,
            Self::CouldUseGpu => state::COULD_USE_GPU,
            Self::Suspicion(_, finding) => finding.code.name(),
            Self::FailedStep(_) => state::FAILED_STEP,
            Self::Ranks(_) => state::RANKS,
            Self::Letters(_) => state::LETTERS,
        };
        Notice {
            key: key.to_owned(),
            per_job: false,
            text: serde_json::to_string(self).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Notes {
    pub used_gpu: bool,
    pub could_use_gpu: bool,
    pub suspicions: Vec<(StepId, Finding)>,
    pub failed_step: Option<Account>,
    pub ranks: Option<Ranks>,
    pub letters: Vec<Letter>,
}

impl Notes {
    /// False if it was known.
    pub fn add(&mut self, note: Note) -> bool {
        match note {
            Note::UsedGpu => !std::mem::replace(&mut self.used_gpu, true),
            Note::CouldUseGpu => !std::mem::replace(&mut self.could_use_gpu, true),
            Note::Suspicion(step, finding) => {
                let is_new = !self
                    .suspicions
                    .iter()
                    .any(|(_, other)| other.code == finding.code);
                self.suspicions.extend(is_new.then_some((step, finding)));
                is_new
            }
            Note::FailedStep(account) => self.failed_step.replace(*account).is_none(),
            Note::Ranks(ranks) => self.ranks.replace(ranks).is_none(),
            Note::Letters(mut letters) => {
                letters.retain(|letter| !self.letters.contains(letter));
                let is_new = !letters.is_empty();
                self.letters.append(&mut letters);
                self.letters
                    .drain(..self.letters.len().saturating_sub(MOST_LOGS));
                is_new
            }
        }
    }

    /// Adds those in the job's folder.
    pub fn with_jobs(mut self, step: &Step) -> Self {
        let files = JobFolder::of(step.job, step.uid).files();
        for file in files.filter(|file| file.extension().is_some_and(|ending| ending == NOTE)) {
            if let Ok(note) = serde_json::from_slice(&fs::read(file).unwrap_or_default()) {
                self.add(note);
            }
        }
        self
    }

    /// Whether some process of the job may have done the GPU's work.
    pub fn drop_suspicions(&self) -> bool {
        self.used_gpu || self.could_use_gpu
    }
}
