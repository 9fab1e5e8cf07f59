//! The real MPI builds of tests/mpi/builds, and what their programs print.

use std::env;

use super::{can_run, script};

pub const RANKS: [&str; 2] = ["rank 0 of 2", "rank 1 of 2"];
pub const SINGLETONS: [&str; 2] = ["rank 0 of 1"; 2];
pub const OPT_IN: &str = "findings.pmi-singletons.repair = true";
/// Slurm 26.05 gives every batch script cause for that note.
pub const NO_SHELL_NOTE: &str = "findings.pmi-in-shell.severity = 'off'";

pub fn builds() -> impl Iterator<Item = &'static str> {
    include_str!("../../mpi/builds")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(|line| line.split(' ').next())
}

/// The folder of a build, which is installed first if need be. It holds `hello` and `module`.
pub fn installed(name: &str) -> String {
    assert!(
        !can_run()
            || script("../mpi/install")
                .arg(name)
                .status()
                .unwrap()
                .success(),
        "{name} was not installed"
    );
    format!(
        "{}/mpi/{name}",
        env::var("GPU_PREFLIGHT_CACHE").unwrap_or("/var/cache/gpu-preflight-tests".into())
    )
}
