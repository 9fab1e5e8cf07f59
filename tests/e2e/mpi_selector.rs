//! srun choosing its own `--mpi`.

use crate::harness::{
    Site, codes,
    mpi::{OPT_IN, RANKS, SINGLETONS, installed},
};

const FIXED: [&str; 1] = ["fixed[pmi-mismatch]"];
const UNFIXED: [&str; 1] = ["error[pmi-mismatch]"];

#[test]
fn srun_picks_pmix_for_open_mpi_and_says_so_in_one_line() {
    let cluster = start!(Site::two_nodes());
    let job = cluster.job("srun -N2 hello-openmpi");
    job.succeeded()
        .printed(&RANKS)
        .told(&FIXED)
        .says("chose --mpi=pmix, because under --mpi=none");
    assert_eq!(
        job.stderr
            .lines()
            .filter(|line| !line.starts_with("srun: "))
            .count(),
        1,
        "{job}"
    );
    assert_eq!(codes(&cluster.records(&job)), ["repaired pmi-mismatch"; 2]);
    assert!(
        cluster
            .annotation(&job)
            .starts_with("gpu-preflight: pmi-mismatch on gpu0")
    );
    cluster
        .batch("-N2 --export=NONE", "srun /opt/lab/bin/hello-openmpi")
        .printed(&RANKS)
        .told(&FIXED);
}

#[test]
fn the_program_is_found_behind_options_and_wrappers_in_each_language() {
    let cluster = start!(Site::two_nodes().config(OPT_IN));
    for launch in [
        "-J hello-mpich -K --exclusive -t 5 -- hello-openmpi --mpi=pmi2",
        "-D /opt/lab bin/hello-openmpi",
        "hello-fortran-openmpi",
        "env A=1 numactl --cpunodebind 0 hello-openmpi",
        "gpu-preflight run -- hello-openmpi",
        "hello.py",
        "/usr/bin/python3 -u -m mpi4py /opt/lab/bin/hello.py",
    ] {
        cluster
            .job(&format!("srun -N2 {launch}"))
            .printed(&RANKS)
            .told(&FIXED);
    }
    cluster
        .job("srun -N2 hello-fortran-mpich")
        .printed(&RANKS)
        .told(&["fixed[pmi-singletons]"]);
    let job = cluster.job("PYTHONPATH=/opt/lab/lib srun -N2 /usr/bin/python3 -c 'import solver'");
    job.printed(&RANKS).told(&["fixed[pmi-singletons]"]);
    cluster.assert_quiet(cluster.job("srun hello-mpich").printed(&["rank 0 of 1"]));
}

#[test]
fn a_choice_or_a_doubt_leaves_the_type_alone() {
    let cluster = start!(
        Site::new()
            .config("[partitions.debug]\nmode = 'warn'")
            .file("/opt/tasks", "* hello-openmpi")
    );
    for launch in [
        "srun -n2 --mpi pmi2",
        "SLURM_MPI_TYPE=pmi2 srun -n2",
        "srun -n2 --mp=pmi2",
        "srun -n2 --unbuf",
        "srun -n2 --gpu-preflight=warn",
        "salloc -Q -n2 --gpu-preflight=warn srun",
        "srun -n2 -p debug",
    ] {
        cluster
            .job(&format!("{launch} hello-openmpi"))
            .printed(&[])
            .told(&UNFIXED);
    }
    for launch in [
        "--multi-prog /opt/tasks",
        "--gpu-preflight=ignore=pmi-mismatch hello-openmpi",
    ] {
        cluster
            .job(&format!("srun -n2 {launch}"))
            .printed(&[])
            .told(&[]);
    }
}

#[test]
fn a_heterogeneous_step_is_neither_steered_nor_taken_for_lone_tasks() {
    let cluster = start!(Site::two_nodes());
    let job = cluster.job("salloc -Q -N2 srun -N1 -n1 hello-openmpi : -N1 -n1 hello-openmpi");
    assert!(
        !job.printed(&[])
            .says("error[pmi-mismatch]")
            .stderr
            .contains("fixed["),
        "{job}"
    );
}

#[test]
fn a_type_chosen_for_an_outer_step_does_not_bind_an_inner_one() {
    let driver = "import os\nfrom mpi4py import MPI\nos.system('srun --overlap -n2 hello-mpich')";
    let cluster = start!(Site::new().config(OPT_IN).file("/opt/driver.py", driver));
    let job = cluster.job("salloc -Q -n2 srun -n1 /usr/bin/python3 /opt/driver.py");
    job.printed(&RANKS)
        .told(&["fixed[pmi-mismatch]", "fixed[pmi-singletons]"]);
}

#[test]
fn a_plugin_that_would_not_load_is_not_chosen() {
    let without_link =
        |site: Site| site.file("/etc/lab/setup", "rm /usr/lib/*/pmix2/lib/libpmix.so");
    let cluster = start!(without_link(Site::new().own_release()));
    cluster
        .user("srun --mpi=pmix true")
        .says("Invalid MPI type");
    cluster
        .job("srun -n2 hello-openmpi")
        .told(&UNFIXED)
        .says("this Slurm has no pmix plugin that loads");
    // This release opens the library by its versioned name.
    start!(without_link(Site::new().release("24.11")))
        .job("srun -n2 hello-openmpi")
        .printed(&RANKS)
        .told(&FIXED);
}

#[test]
fn a_selector_that_fails_changes_nothing() {
    for fault in ["kill -SEGV $$", "exec sleep 60", "echo nonsense"] {
        let checker = format!(
            "#!/bin/sh\n[ $2 != selector ] || {{ {fault}; exit; }}\nexec /usr/bin/gpu-preflight \"$@\""
        );
        let site = Site::new()
            .file("/opt/checker", checker)
            .plugin("required", "checker=/opt/checker timeout_ms=1000");
        let cluster = start!(site.config(OPT_IN));
        cluster
            .job("srun -n2 hello-mpich")
            .succeeded()
            .printed(&SINGLETONS)
            .told(&["error[pmi-singletons]"]);
    }
}

#[test]
fn newer_releases_get_the_type_if_they_have_its_plugin() {
    let (open_mpi, mpich) = (installed("openmpi-4.1.8"), installed("mpich-4.2.3"));
    for release in ["24.11", "26.05"] {
        let cluster = start!(Site::two_nodes().release(release).config(OPT_IN));
        cluster
            .job(&format!("srun -N2 {mpich}/hello"))
            .printed(&RANKS)
            .told(&["fixed[pmi-singletons]"]);
        let job = cluster.job(&format!(". {open_mpi}/module; srun -N2 {open_mpi}/hello"));
        if cluster.has_mpi_type("pmix") {
            job.printed(&RANKS).told(&FIXED);
        } else {
            job.printed(&[])
                .says("error[pmi-mismatch]")
                .says("this Slurm has no pmix plugin");
        }
    }
}
