//! The part that logs and annotates for one step on one node. It runs as root, outside the job's cgroup.
//!
//! This thread only listens. Whatever can block has a thread of its own, and an alarm ends them all.

mod annotator;
mod inbox;
mod sieve;

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use nix::{
    sys::stat::{self, umask},
    unistd::alarm,
};
use wire::{
    channel::{ANNOTATING, READY},
    claims::Claims,
    option::Mode,
    state::{self, JobFolder},
    step::Step,
};

use self::{annotator::Annotator, inbox::Inbox, sieve::Sieve};
use super::Status;
use crate::{
    gather::{self, survey::Survey},
    model::record::Report,
    output::{self, annotation},
    policy::Policy,
};

/// How long it may outlive its step, beyond its turn to annotate.
const AFTERLIFE: Duration = Duration::from_secs(60);
/// The copy that `check` reads is in RAM.
const LARGEST_HISTORY: u64 = 128 << 10;
/// The epilog removes a job's folder. This is for nodes where it did not run.
const ABANDONED: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn run() -> Status {
    umask(stat::Mode::S_IWGRP | stat::Mode::S_IWOTH);
    // It must hold no job's folder or mount busy.
    std::env::set_current_dir("/").map_err(|error| error.to_string())?;
    let step: Step = serde_json::from_reader(io::stdin().lock()).map_err(|error| error.to_string())?;
    // The checker meets a broken config too, and the plugin logs that.
    let policy = Policy::new(gather::config::load(step.config.as_deref(), &step.slurm_conf)?, Some(&step));
    if policy.mode == Mode::Off {
        return Ok(false);
    }
    let folder = JobFolder::of(step.job, step.uid);
    let claims = folder.claims().or_else(|_| Claims::anonymous()).map_err(|error| error.to_string())?;
    let mut inbox = Inbox::open(folder.socket(step.id), step.uid)?;
    alarm::cancel();
    inbox.tell_plugin(READY);

    if step.array.is_some() && step.gpus.is_some() {
        Survey::note_array(step.uid);
    }

    let mut sieve = Sieve::new(&policy, claims);
    thread::scope(|scope| {
        let (to_log, reports) = mpsc::channel();
        let logger = scope.spawn(|| log(reports, &step, &policy));
        let mut annotator = Annotator::new(&step, &policy);
        while let Some(packet) = inbox.next() {
            let Some(report) = sieve.admit(&packet) else { continue };
            if annotator.queue(scope, sieve.to_annotate(&report)) {
                inbox.tell_plugin(ANNOTATING);
            }
            let _ = to_log.send(report);
        }

        alarm::set((AFTERLIFE + annotation::turn(step.node_index)).as_secs() as u32);
        drop(to_log);
        let _ = logger.join();
        annotator.wait_if_due();
        drop(inbox);
    });
    state::remove_abandoned(ABANDONED);
    Ok(false)
}

fn log(reports: Receiver<Report>, step: &Step, policy: &Policy) {
    let mut heading = None;
    for report in reports {
        let record = heading.get_or_insert_with(|| gather::step::heading(Some(step), policy.mode)).with(report);
        // Without a lock, which the job's user could hold.
        let history =
            File::options().append(true).create(true).mode(0o644).open(JobFolder::of(step.job, step.uid).records());
        let _ = history.and_then(|mut history| match history.metadata()?.len() {
            ..LARGEST_HISTORY => history.write_all((record.line() + "\n").as_bytes()),
            _ => Ok(()),
        });
        output::log(&record, &policy.config.log);
    }
}
