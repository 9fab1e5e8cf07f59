//! The part that logs and annotates for one step on one node, outside the job's cgroups.
//!
//! This thread only listens. Whatever can block has a thread of its own, and an alarm ends them
//! all.
#![forbid(unsafe_code)]

mod annotator;
mod filter;
mod inbox;

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use host::syslog;
use nix::{
    sys::stat::{self, umask},
    unistd::alarm,
};
use preflight_core::{
    model::{devices::GpuId, record::Report},
    policy::Policy,
};
use wire::{
    message::{Closing, ToRecorder},
    state::{self, JobFolder},
    step::Step,
};

pub use self::inbox::Sockets;
use self::{
    annotator::Annotator,
    filter::Filter,
    inbox::{Inbox, Sender},
};
use crate::{annotation, controller, examination};

/// How long it may outlive its step, beyond its turn to annotate.
const AFTERLIFE: Duration = Duration::from_secs(60);
/// The copy that `check` reads is in RAM.
const LARGEST_HISTORY: u64 = 128 << 10;
/// The epilog removes a job's folder. This is for nodes where it did not run.
const ABANDONED: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn run(step: &Step, policy: &Policy, sockets: Sockets) {
    umask(stat::Mode::S_IWGRP | stat::Mode::S_IWOTH);
    let folder = JobFolder::of(step.job, step.uid);
    let mut inbox = Inbox::new(sockets, folder.socket(step.id), step.uid);
    let mut filter = Filter::new(policy, |key| folder.is_first_to(key));

    thread::scope(|scope| {
        let (to_log, reports) = mpsc::channel();
        let logger = scope.spawn(|| log(reports, step, policy));
        let mut annotator = Annotator::new(step, policy);
        let mut has_cancelled = false;
        let mut has_examined = false;
        while let Some((message, sender)) = inbox.next() {
            match (message, sender) {
                (ToRecorder::Report(text), _) => {
                    if let Some(report) = filter.admit(&text) {
                        annotator.queue(scope, filter.to_annotate(&report));
                        let _ = to_log.send(report);
                    }
                }
                (ToRecorder::Stopped, Sender::Plugin) if !has_cancelled => {
                    has_cancelled = true;
                    scope.spawn(|| cancel(step));
                }
                (ToRecorder::IsNewInJob(key), Sender::Inspector) => {
                    inbox.answer_inspector(&filter.is_untold(&key))
                }
                (ToRecorder::Examine { minors, deadline }, Sender::Inspector) if !has_examined => {
                    has_examined = true;
                    let gpus: Vec<GpuId> = minors.into_iter().map(GpuId::from_minor).collect();
                    inbox
                        .answer_inspector(&examination::for_numbering(&gpus, deadline.time_left()));
                }
                _ => {}
            }
        }

        alarm::set((AFTERLIFE + annotation::turn(step.node_index)).as_secs() as u32);
        drop(to_log);
        if annotator.is_worth_waiting_for() {
            inbox.tell_plugin(&Closing::Annotating);
            annotator.wait();
        }
        inbox.tell_plugin(&Closing::Done);
        drop(inbox);
        let _ = logger.join();
    });
    state::remove_abandoned(ABANDONED);
}

fn cancel(step: &Step) {
    if let Err(cause) = controller::cancel_peers(step) {
        syslog::trouble(
            Some(step.job),
            &format!("the step's other tasks were not stopped: {cause}"),
        );
    }
}

fn log(reports: Receiver<Report>, step: &Step, policy: &Policy) {
    let mut heading = None;
    for report in reports {
        let record = heading
            .get_or_insert_with(|| host::step::heading(Some(step), policy.mode))
            .with(report);
        // Without a lock, which the job's user could hold.
        let path = JobFolder::of(step.job, step.uid).records();
        if let Ok(mut history) = File::options()
            .append(true)
            .create(true)
            .mode(0o644)
            .open(path)
            && history
                .metadata()
                .is_ok_and(|status| status.len() < LARGEST_HISTORY)
        {
            let _ = history.write_all((record.line() + "\n").as_bytes());
        }
        crate::log::write(&record, &policy.config.log);
    }
}
