//! Running the prolog's check in a child, from the plugin's hook or from a script.
//!
//! Only the child reads the config, which has the deadline. So it starts with little time and asks
//! for more. A binary that hangs from the start costs a job next to nothing.
#![forbid(unsafe_code)]

use std::{env, time::Duration};

use crate::{
    child::{Failure, Program},
    conf,
    message::{ExamineJob, PrologProgress},
    state::JobFolder,
    step::Step,
};

const FOR_FIRST_WORD: Duration = Duration::from_millis(500);

/// The job of this prolog or epilog. slurmd sets these variables, and a user cannot.
pub fn job_from_environment() -> Option<Step> {
    let text = |name: &str| env::var(name).ok();
    if !text("SLURM_SCRIPT_CONTEXT")?.ends_with("_slurmd") {
        return None;
    }
    Some(Step {
        job: text("SLURM_JOB_ID")?.parse().ok()?,
        uid: text("SLURM_JOB_UID")?.parse().ok()?,
        node: text("SLURMD_NODENAME")?,
        leader: text("SLURM_HET_JOB_ID").and_then(|leader| leader.parse().ok()),
        partition: text("SLURM_JOB_PARTITION"),
        gpus: text("SLURM_JOB_GPUS"),
        mask: text("CUDA_VISIBLE_DEVICES"),
        slurm_conf: conf::locate(env::var_os("SLURM_CONF").map(Into::into)),
        ..Step::default()
    })
}

/// Passes the job's description on to its steps. If that fails, they do without a partition.
pub fn save_job(job: &Step) {
    let _ = JobFolder::create(job.job, job.uid).and_then(|folder| folder.save_job(job));
}

/// Has `part` examine the job's GPUs. The inner error is the part's own word on why it did not.
pub fn run(
    part: &Program,
    request: &ExamineJob,
    timeout: Duration,
) -> Result<Result<(), String>, Failure> {
    let mut dialogue = part.ask(request, &[], timeout.min(FOR_FIRST_WORD).max(timeout / 4))?;
    loop {
        match dialogue.receive()? {
            PrologProgress::Needs(time) => dialogue.allow(time),
            PrologProgress::Done => return Ok(Ok(())),
            PrologProgress::Unchecked(cause) => return Ok(Err(cause)),
        }
    }
}
