//! In srun, as the user, before it reads its options: the only moment at which its `--mpi` can be chosen.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::ffi::OsStrExt,
};

use wire::{
    checker,
    exchange::{Reply, Request},
    step::Step,
};

use crate::{
    log,
    site::{self, Site},
    spank::Spank,
};

pub fn select_mpi(spank: &Spank) {
    // A fault of the install is logged by the nodes, and is nothing that the user could mend.
    let (Some(Ok(site)), Some(command)) = (Site::load(spank), command_line()) else { return };
    let request = Request {
        step: Step {
            site_mode: site.arguments.mode,
            config: site.arguments.config.clone(),
            slurm_conf: site::slurm_conf(),
            slurm_bin: site::slurm_bin(),
            ..Step::default()
        },
        timeout_ms: site.arguments.timeout.as_millis() as u64,
        command,
        environment: env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))).collect(),
        ..Request::default()
    };
    match checker::ask_part("selector", &site.checker, &request, site.arguments.timeout) {
        Ok(reply) => apply(&reply),
        Err(cause) => log::to_syslog(&format!("check-incomplete: srun's --mpi was left as it is: {cause}")),
    }
}

/// Slurm gives plugins the arguments only after it has fixed the MPI type.
fn command_line() -> Option<Vec<OsString>> {
    let bytes = fs::read("/proc/self/cmdline").ok()?;
    Some(bytes.strip_suffix(b"\0")?.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned()).collect())
}

fn apply(reply: &Reply) {
    for (name, value) in &reply.edits {
        // SAFETY: srun edits its environment from this thread at this stage too, so no other reads it.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
    for message in &reply.messages {
        let _ = nix::unistd::write(io::stderr(), message.text.as_bytes());
    }
}
