//! Debian's Open MPI and MPICH under each `--mpi`.

use crate::harness::{Site, codes};

const RANKS: [&str; 2] = ["rank 0 of 2", "rank 1 of 2"];

#[test]
fn open_mpi_is_told_that_it_will_abort_and_does() {
    let cluster = start!(Site::two_nodes());
    for pmi in ["none", "pmi2"] {
        let job = cluster.job(&format!("srun -n2 -w gpu01 --mpi={pmi} env A=1 hello-openmpi"));
        job.printed(&[]).told(&["error[pmi-mismatch]"]).says("srun --mpi=pmix");
        assert_eq!(codes(&cluster.records(&job)), ["error pmi-mismatch"]);
        assert_eq!(cluster.annotation(&job), "gpu-preflight: pmi-mismatch on gpu01");
    }
    cluster.assert_quiet(cluster.job("srun -N2 --mpi=pmix hello-openmpi").printed(&RANKS));
}

#[test]
fn mpich_is_told_that_it_will_run_as_singletons_and_does() {
    let cluster = start!(Site::two_nodes());
    for pmi in ["--mpi=pmix", ""] {
        let job = cluster.job(&format!("srun -n2 -w gpu01 {pmi} hello-mpich"));
        job.succeeded().printed(&["rank 0 of 1"; 2]).told(&["error[pmi-singletons]"]).says("srun --mpi=pmi2");
    }
    cluster.assert_quiet(cluster.job("srun -N2 --mpi=pmi2 hello-mpich").printed(&RANKS));
    cluster.assert_quiet(cluster.job("srun -n1 hello-mpich").printed(&["rank 0 of 1"]));
}

#[test]
fn a_step_in_a_container_is_not_judged_by_the_hosts_files() {
    let cluster = start!(Site::new());
    cluster.assert_quiet(&cluster.job("PYXIS_CONTAINER_IMAGE=image srun -n2 hello-mpich"));
}
