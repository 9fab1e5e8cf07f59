//! What a node says of the program's MPI and the step's `--mpi`.

use crate::harness::{
    Site, codes,
    mpi::{RANKS, SINGLETONS, installed},
};

#[test]
fn open_mpi_is_told_that_it_will_abort_and_does() {
    let cluster = start!(Site::two_nodes());
    for pmi in ["none", "pmi2"] {
        let job = cluster.job(&format!(
            "srun -n2 -w gpu01 --mpi={pmi} env A=1 hello-openmpi"
        ));
        job.printed(&[])
            .told(&["error[pmi-mismatch]"])
            .says("srun --mpi=pmix");
        assert_eq!(codes(&cluster.records(&job)), ["error pmi-mismatch"]);
        assert_eq!(
            cluster.annotation(&job),
            "gpu-preflight: pmi-mismatch on gpu01"
        );
    }
    cluster.assert_quiet(
        cluster
            .job("srun -N2 --mpi=pmix hello-openmpi")
            .printed(&RANKS),
    );
    // Alone, it needs no server.
    cluster
        .job("srun --mpi=none hello-openmpi")
        .printed(&["rank 0 of 1"])
        .told(&["fixed[pmi-mismatch]"]);
}

#[test]
fn mpich_is_told_that_it_will_run_as_singletons_and_does() {
    let cluster = start!(Site::two_nodes());
    for pmi in ["--mpi=pmix", ""] {
        let job = cluster.job(&format!("srun -N2 {pmi} hello-mpich"));
        job.succeeded()
            .printed(&SINGLETONS)
            .told(&["error[pmi-singletons]"; 2])
            .says("srun --mpi=pmi2");
    }
    cluster.assert_quiet(
        cluster
            .job("srun -N2 --mpi=pmi2 hello-mpich")
            .printed(&RANKS),
    );
    cluster.assert_quiet(
        cluster
            .job("srun -n1 hello-mpich")
            .printed(&["rank 0 of 1"]),
    );
}

#[test]
fn the_mpi4py_wheel_is_judged_by_the_library_that_it_will_choose() {
    let wheel = format!("export PYTHONPATH={}", installed("mpi4py"));
    let cluster = start!(Site::two_nodes());
    cluster
        .job(&format!("{wheel}; srun -N2 hello.py"))
        .printed(&RANKS)
        .says("chose --mpi=pmix");
    // A virtual environment's own library comes before the system's.
    let script = format!(
        "{}/bin/python /opt/lab/bin/hello.py",
        installed("mpich-4.2.3")
    );
    let job = cluster.job(&format!("{wheel}; srun -n2 -w gpu01 --mpi=pmix {script}"));
    job.printed(&SINGLETONS)
        .told(&["error[pmi-singletons]"])
        .says("imports mpi4py.MPI")
        .says("mpich-4.2.3/lib");
    cluster.assert_quiet(
        cluster
            .job(&format!("{wheel}; srun -N2 --mpi=pmi2 {script}"))
            .printed(&RANKS),
    );
}

#[test]
fn what_never_starts_mpi_or_means_to_run_alone_is_left_alone() {
    let optional =
        "import os\nif os.getenv('USE_MPI'):\n    from mpi4py import MPI\nprint('serial')";
    let deferred =
        "import mpi4py\nmpi4py.rc.initialize = False\nfrom mpi4py import MPI\nprint('serial')";
    let site = Site::two_nodes()
        .file("/opt/optional.py", optional)
        .file("/opt/deferred.py", deferred);
    let cluster = start!(site.config("mode = 'strict'\nfindings.pmi-singletons.repair = true"));
    let quiet = |line: &str, expected: &[&str]| {
        let job = cluster.job(line);
        cluster.assert_quiet(job.printed(expected));
        assert_eq!(codes(&cluster.records(&job)), [""; 0], "{job}");
    };
    for program in [
        "links-mpi",
        "/usr/bin/python3 /opt/optional.py",
        "/usr/bin/python3 /opt/deferred.py",
    ] {
        quiet(&format!("srun -N2 {program}"), &["serial"; 2]);
    }
    quiet("srun -N2 --mpi=none hello-mpich", &SINGLETONS);
    quiet(
        "SLURM_MPI_TYPE=none srun -N2 --export=NONE /opt/lab/bin/hello-mpich",
        &SINGLETONS,
    );
    // Both start their daemons through srun.
    quiet(
        "salloc -Q -N2 mpirun.openmpi -n 2 --map-by node hello-openmpi",
        &RANKS,
    );
    quiet("salloc -Q -N2 mpirun.mpich -n 2 hello-mpich", &RANKS);
}

#[test]
fn a_framework_that_could_use_mpi_is_left_alone() {
    // As in torch: the extension links MPI through a library that calls MPI_Init for one of its
    // backends.
    let build = r#"mkdir -p site/torch && cd site/torch
        echo 'int MPI_Init(); int backend() { return MPI_Init(0, 0); }' | mpicc.openmpi -shared -fPIC -xc - -o libtorch.so
        echo 'int backend(); int use() { return backend(); }' |
          mpicc.openmpi -shared -fPIC -xc - -Wl,--no-as-needed -L. -ltorch -Wl,-rpath,$PWD -o _C.so
        echo 'import ctypes; ctypes.CDLL(__path__[0] + "/_C.so")' >__init__.py
        printf '#!/usr/bin/python3\nimport torch\nprint("nccl")\n' >~/torchrun; chmod +x ~/torchrun"#;
    let cluster = start!(Site::two_nodes());
    cluster.user(build).succeeded();
    cluster.assert_quiet(
        cluster
            .job("PYTHONPATH=site srun -N2 ./torchrun")
            .printed(&["nccl"; 2]),
    );
}

#[test]
fn a_step_in_a_container_is_not_judged_by_the_hosts_files() {
    let cluster = start!(Site::new());
    cluster.assert_quiet(&cluster.job("PYXIS_CONTAINER_IMAGE=image srun -n2 hello-mpich"));
    cluster
        .job("PYXIS_CONTAINER_IMAGE=image srun -n2 hello.py")
        .printed(&[])
        .told(&[]);
}

#[test]
fn check_on_a_login_node_says_which_types_work() {
    let cluster = start!(Site::new());
    let check = |program: &str| cluster.user(&format!("gpu-preflight check -- {program}"));
    check("hello-openmpi")
        .succeeded()
        .says("works with --mpi=pmix; aborts with --mpi=pmi2 or --mpi=none");
    check("hello-mpich")
        .says("works with --mpi=pmi2; runs as separate copies with --mpi=pmix or --mpi=none");
    cluster.admin("rm /usr/lib/*/slurm-wlm/mpi_pmix.so");
    check("hello.py").says("works with --mpi=pmix (which this Slurm lacks)");
}

#[test]
fn a_bare_name_in_the_working_folder_is_found_and_a_hidden_node_list_left_alone() {
    let cluster = start!(Site::two_nodes().plugin("optional", "mode=strict"));
    cluster
        .job("cp /opt/lab/bin/hello-openmpi solver; srun -N2 solver")
        .printed(&["rank 0 of 2", "rank 1 of 2"]);
    cluster
        .job("srun --mpi=none --gpu-preflight=off printenv SLURM_GPU_PREFLIGHT_MPI")
        .printed(&[]);
    for pmi in ["", "--mpi=none"] {
        cluster.assert_quiet(
            cluster
                .job(&format!("srun -N2 {pmi} env -u SLURM_NODELIST ./solver"))
                .printed(&["rank 0 of 1"; 2]),
        );
    }
}
