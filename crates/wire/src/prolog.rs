//! Running the prolog's check in a child, from the plugin's hook or from a script.
//!
//! Only the child reads the config, which has the deadline. So it starts with little time and asks for more, on lines
//! before its reply. A binary that hangs from the start costs a job next to nothing.
#![forbid(unsafe_code)]

use std::{env, path::Path, time::Duration};

use crate::{
    checker,
    child::{Program, Progress},
    conf,
    exchange::{self, Request},
    state::JobFolder,
    step::Step,
};

const MORE_TIME: &str = "gpu-preflight needs ms ";
const FOR_FIRST_WORD: Duration = Duration::from_millis(500);

/// The line by which the child asks for `time` from now.
pub fn more_time(time: Duration) -> String {
    format!("{MORE_TIME}{}\n", time.as_millis())
}

/// The last time that was asked for, and what follows the asking.
fn split(mut output: &[u8]) -> (Option<Duration>, &[u8]) {
    let mut asked = None;
    while let Some(rest) = output.strip_prefix(MORE_TIME.as_bytes())
        && let Some(end) = rest.iter().position(|byte| *byte == b'\n')
    {
        asked = str::from_utf8(&rest[..end]).ok().and_then(|number| number.parse::<u32>().ok());
        output = &rest[end + 1..];
    }
    (asked.map(|ms| Duration::from_millis(ms.into())), output)
}

/// The job of this prolog or epilog. slurmd sets these variables, and a user cannot.
pub fn step_from_environment() -> Option<Step> {
    let text = |name: &str| env::var(name).ok();
    text("SLURM_SCRIPT_CONTEXT").filter(|context| context.ends_with("_slurmd"))?;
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

/// An error names why the job's GPUs were not checked.
pub fn run(binary: &Path, step: &Step, timeout: Duration, by_plugin: bool) -> Result<(), String> {
    if !by_plugin {
        save_job(step);
    }
    let request = Request { step: step.clone(), task_prolog: !by_plugin, ..Request::default() };
    let progress = |output: &[u8]| match split(output) {
        (_, reply) if exchange::is_whole(reply) => Progress::Whole,
        (Some(time), []) => Progress::Needs(time),
        _ => Progress::Partial,
    };
    let program = Program::new(binary, &["part", "prolog"]).input(request.encode());
    let output = program.follow(timeout.min(FOR_FIRST_WORD).max(timeout / 4), progress);
    checker::reply_in(binary, output.map(|output| split(&output).1.to_vec())).map(drop)
}
