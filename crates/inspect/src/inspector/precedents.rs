//! The verdicts that earlier tasks got. Most of a step's tasks differ only in their rank.

use std::ffi::OsStr;

use wire::message::{Entries, Question, Verdict};

/// The checks ask whether these are set, and never for their values.
const OF_RANK: [&str; 6] = [
    "PMIX_RANK=",
    "PMI_FD=",
    "PMI_RANK=",
    "SLURM_LOCALID=",
    "SLURM_PROCID=",
    "SLURM_TASK_PID=",
];
/// Tasks that are bound to GPUs of their own are of as many kinds.
const MOST_KINDS: usize = 16;

#[derive(Default)]
pub struct Precedents(Vec<(Question, Entries, Verdict)>);

/// A node's first task looks into more than the others, and each makes its own trial of CUDA.
fn is_ordinary(question: &Question) -> bool {
    question.local_task > 0 && question.trial.is_none()
}

fn are_alike(one: &Entries, other: &Entries) -> bool {
    let is_alike = |(one, other): (&&OsStr, &&OsStr)| {
        let starts_both = |name: &&str| {
            [one, other]
                .iter()
                .all(|entry| entry.as_encoded_bytes().starts_with(name.as_bytes()))
        };
        one == other || OF_RANK.iter().any(starts_both)
    };
    let (ones, others) = (one.list(), other.list());
    ones.len() == others.len() && ones.iter().zip(&others).all(is_alike)
}

impl Precedents {
    /// It has nothing to say or record, since the earlier task has done that.
    pub fn verdict_for(&self, question: &Question, entries: &Entries) -> Option<Verdict> {
        let (.., verdict) = self.0.iter().find(|(earlier, its_entries, _)| {
            is_ordinary(question)
                && earlier.observation == question.observation
                && earlier.command == question.command
                && are_alike(its_entries, entries)
        })?;
        Some(Verdict {
            edits: verdict.edits.clone(),
            stop: verdict.stop,
            ..Verdict::default()
        })
    }

    pub fn add(&mut self, question: Question, entries: Entries, verdict: Verdict) {
        if is_ordinary(&question) && self.0.len() < MOST_KINDS {
            self.0.push((question, entries, verdict));
        }
    }
}
