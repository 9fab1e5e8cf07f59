//! `prolog` and `epilog`, for Slurm's scripts. They never fail, since Slurm would drain the node.

use wire::{option::Mode, prolog::job_from_environment, state::JobFolder, step::Step};

use super::{Status, give_up, node};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    site: node::Site,
    /// Use this mode instead of the config's
    #[arg(long)]
    mode: Option<Mode>,
}

pub fn run(arguments: &Arguments) -> Status {
    let Some(job) = job_from_environment() else {
        return Ok(give_up(
            "prolog runs as root before a job, as Slurm's Prolog",
        ));
    };
    root::prolog::from_script(host::plugstack::applied_to(Step {
        site_mode: arguments.mode,
        config: arguments.site.config.clone(),
        slurm_bin: arguments.site.slurm_bin.clone(),
        ..job
    }));
    Ok(false)
}

pub fn epilog() -> Status {
    if let Some(job) = job_from_environment() {
        let _ = JobFolder::of(job.job, job.uid).remove();
    }
    Ok(false)
}
