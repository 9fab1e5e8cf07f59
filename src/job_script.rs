//! In the process that slurmd starts, as root, before and after a job's time on the node.
#![forbid(unsafe_code)]

use wire::{message::ExamineJob, option::Mode, prolog, state::JobFolder, step::Step};

use crate::{
    log,
    site::{self, Site},
    spank::{Number, Spank},
};

pub fn prolog(spank: &Spank) {
    let Some(job) = prolog::job_from_environment() else {
        return;
    };
    // What is wrong with the plugstack line is logged by the job's first step.
    let Ok(Some(site)) = Site::load(spank) else {
        return;
    };
    prolog::save_job(&job);
    let arguments = &site.arguments;
    if job.gpus.is_none() || !arguments.prolog || arguments.mode == Some(Mode::Off) {
        return;
    }
    let job = Step {
        site_mode: arguments.mode,
        config: arguments.config.clone(),
        slurm_bin: site::slurm_bin(),
        ..job
    };
    let request = ExamineJob {
        job,
        by_plugin: true,
    };
    let cause = match prolog::run(&site.part("prolog"), &request, site.timeout()) {
        Ok(Ok(())) => return,
        Ok(Err(cause)) => cause,
        Err(failure) => site.blame(&failure),
    };
    log::trouble(&request.job, &format!("not checked in the prolog: {cause}"));
}

/// Also when the plugin is disabled, since the job may have started before that.
pub fn epilog(spank: &Spank) {
    if let (Some(job), Some(uid)) = (spank.number(Number::Job), spank.number(Number::Uid)) {
        let _ = JobFolder::of(job, uid).remove();
    }
}
