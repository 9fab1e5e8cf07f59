//! The cluster tests again, with the same build, on each Slurm release and cgroup version.

use std::{
    env,
    io::{self, Write},
};

use crate::harness::{Cgroups, can_run, run_elsewhere};

/// These build things, or choose their own releases.
const NOT_REPEATED: [&str; 3] = ["releases::", "packages::", "make_install"];

/// Debian's Slurm 26.05 has no pmix plugin. `mpi_selector::newer_releases` covers what is said there instead.
const NEED_PMIX: [&str; 9] = [
    "audit::an_mpi_plugin_that_is_listed",
    "mpi_builds::debians_builds_start",
    "mpi_selector::srun_picks_pmix",
    "mpi_selector::the_program_is_found",
    "pmi::a_bare_name",
    "pmi::check_on_a_login_node",
    "pmi::mpich_is_told",
    "pmi::open_mpi_is_told",
    "pmi::the_mpi4py_wheel",
];

/// The tests of what the cgroup version can change. Under emulation, all of them would take hours.
const OF_CGROUPS: [&str; 21] = [
    "annotation::a_components_annotation",
    "annotation::an_array_tasks",
    "faults::a_stuck_recorder",
    "gpus::a_card_that_gres_conf_leaves_out",
    "gpus::a_cgroup_that_denies",
    "gpus::a_file_mode",
    "gpus::an_inherited_mask",
    "gpus::gres_conf_is_read",
    "hardship::a_job_may_be_cancelled",
    "hardship::our_parts_may_be_killed",
    "healthy::a_healthy_job_runs",
    "healthy::binding",
    "healthy::shards",
    "launches::",
    "modes::strict_stops_a_step",
    "node::a_cancelled_jobs_worker",
    "node::services_other_jobs",
    "prolog::a_hanging_nvml",
    "prolog::a_listed_code_drains",
    "watcher::a_cpu_build",
    "watcher::there_is_one",
];

#[test]
#[ignore = "it takes an hour: make test-matrix"]
fn every_release_passes_on_both_cgroup_versions() {
    let named = env::var("GPU_PREFLIGHT_MATRIX").unwrap_or_default();
    let mut failures = Vec::new();
    for cgroups in [Cgroups::Native, Cgroups::V2].into_iter().filter(|_| can_run()) {
        for release in [None, Some("24.11"), Some("26.05")] {
            let mut filters: Vec<&str> = named.split_whitespace().collect();
            if filters.is_empty() && cgroups.is_emulated() {
                filters.extend(OF_CGROUPS);
            }
            let skipped = NOT_REPEATED.iter().chain(NEED_PMIX.iter().filter(|_| release == Some("26.05")));
            filters.extend(skipped.flat_map(|test| ["--skip", test]));
            let result = run_elsewhere(release, cgroups, &filters).unwrap_or_else(|failure| {
                failures.push(failure);
                "FAILED".to_owned()
            });
            // Written directly, since the test runner hides what a running test prints.
            let _ =
                writeln!(io::stderr(), "Slurm {}, cgroups {cgroups:?}: {result}", release.unwrap_or("as installed"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
