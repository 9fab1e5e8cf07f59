//! In the process that slurmd starts, as root, before and after a job's time on the node.

use wire::{claims::Claims, option::Mode, prolog, state::JobFolder, step::Step};

use crate::{
    site::{self, Site},
    spank::{Number, Spank},
    stepd::log_trouble,
};

pub fn prolog(spank: &Spank) {
    let Some(step) = prolog::step_from_environment() else { return };
    // What is wrong with the plugstack line or the checker's file is logged by the job's first step.
    let Some(Ok(Site { arguments, checker })) = Site::load(spank) else { return };
    prolog::save_job(&step);
    if step.gpus.is_none() || !arguments.prolog || arguments.mode == Some(Mode::Off) {
        return;
    }
    let step = Step { site_mode: arguments.mode, config: arguments.config, slurm_bin: site::slurm_bin(), ..step };
    if let Err(cause) = prolog::run(&checker, &step, arguments.timeout, true) {
        let claims =
            JobFolder::create(step.job, step.uid).and_then(|folder| folder.claims()).or_else(|_| Claims::anonymous());
        claims
            .into_iter()
            .for_each(|claims| log_trouble(&step, claims, None, &format!("not checked in the prolog: {cause}")));
    }
}

/// Also when the plugin is disabled, since the job may have started before that.
pub fn epilog(spank: &Spank) {
    if let (Some(job), Some(uid)) = (spank.number(Number::Job), spank.number(Number::Uid)) {
        let _ = JobFolder::of(job, uid).remove();
    }
}
