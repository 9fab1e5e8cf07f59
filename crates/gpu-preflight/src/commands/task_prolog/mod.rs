//! `task-prolog`: the task's checks for a site without the plugin, or after its own TaskProlog has changed the mask.
//!
//! Slurm reads `export` and `unset` lines from stdout, and kills the task if the status is not 0.

pub mod marks;

use std::{
    os::unix::{ffi::OsStrExt, net::UnixDatagram},
    path::{Path, PathBuf},
    time::Duration,
};

use wire::{
    arguments::DEFAULT_TIMEOUT,
    checker,
    exchange::{Once, Reply, Request},
    option::Mode,
    state::JobFolder,
    step::{Step, StepId},
};

use self::marks::Marks;
use super::{Status, give_up, print};
use crate::{
    gather::{self, deadline, step::Place},
    model::{environment::Environment, finding::Finding, record::Report},
    output::syslog,
    policy::Policy,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use this mode instead of the config's
    #[arg(long)]
    mode: Option<Mode>,
    /// Use this config instead of the usual one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Status {
    let environment = Environment::of_this_process();
    let mut step = match gather::step::place(&environment) {
        Place::Step(step) => *step,
        Place::Outside => return Ok(give_up("task-prolog runs in a job's task, as Slurm's TaskProlog")),
        Place::Unknown(doubt) => {
            syslog::trouble(None, &format!("a task was not checked: {doubt}"));
            return Ok(false);
        }
    };
    // slurmstepd has just written a batch step's partition, and nothing of the user's has run since.
    if step.id == StepId::Batch && step.partition.is_none() {
        step.partition = environment.text("SLURM_JOB_PARTITION");
    }
    step.site_mode = arguments.mode.or(step.site_mode);
    step.config = arguments.config.clone().or(step.config);
    let request = Request {
        step: gather::step::under_plugstack(step),
        local_task: environment.number("SLURM_LOCALID").unwrap_or(0),
        task_prolog: true,
        run: None,
        may_watch: false,
        timeout_ms: DEFAULT_TIMEOUT.as_millis() as u64,
        // Slurm does not tell a TaskProlog what the task will run.
        command: Vec::new(),
        environment: environment.into_entries(),
    };
    // In a child, so that a crash or a hang there cannot take the task with it.
    let reply = checker::ask(Path::new("/proc/self/exe"), &request);
    let marks = Marks::open(&request.step);
    Ok(match reply {
        Ok(reply) => carry_out(&reply, &request.step, &marks),
        Err(cause) => {
            if marks.claim(true, "trouble") {
                syslog::trouble(Some(request.step.job), &format!("not checked: {cause}"));
            }
            false
        }
    })
}

/// True if the task is to stop.
fn carry_out(reply: &Reply, step: &Step, marks: &Marks) -> bool {
    if reply.stop && !marks.claim(false, "stop") {
        return true;
    }
    let mut orders = Vec::new();
    for (name, value) in &reply.edits {
        orders.extend(match value {
            Some(value) => [b"export ", name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat(),
            None => format!("unset {name}\n").into(),
        });
    }
    let is_first = |once: &&Once| marks.claim(once.per_job, &once.key);
    let text: String = reply.messages.iter().filter(is_first).map(|message| message.text.as_str()).collect();
    // A TaskProlog cannot reach the task's stderr. `print` goes to its stdout.
    orders.extend(text.lines().flat_map(|line| format!("print {line}\n").into_bytes()));
    let _ = print(&orders);
    if let Some(report) = reply.report.as_ref().filter(is_first) {
        record(&report.text, step, marks);
    }
    if reply.stop {
        let _ = checker::cancel_peers(step);
    }
    reply.stop
}

/// Hands the report to the step's recorder. Without one, syslog is all that a user can write to.
pub fn record(report: &str, step: &Step, marks: &Marks) {
    let sent = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to(report.as_bytes(), JobFolder::of(step.job, step.uid).socket(step.id))
    });
    let (Err(_), Ok(report)) = (sent, serde_json::from_str::<Report>(report)) else { return };
    let is_new = |finding: &&Finding| marks.claim(!finding.concerns_user(), &format!("record {}", finding.key()));
    let news = report.findings.iter().filter(|finding| finding.matters()).filter(is_new).count();
    if marks.claim(true, "record") || news > 0 {
        let step = step.clone();
        let _ = deadline::within(Duration::from_millis(500), "logging", move || {
            let policy = Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(&step));
            let record = gather::step::heading(Some(&step), policy.mode).with(report);
            Ok(policy.config.log.syslog.then(|| syslog::send(record.verdict, &record.line())).is_some())
        });
    }
}
