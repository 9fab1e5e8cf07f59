//! The advice of the findings that are made before a program runs, followed to the letter.
//! failures.rs does the same for those of the outcome.

use crate::{
    failures::advised,
    harness::{Cluster, Site},
    software::{CUDA_12, importing, node},
};

/// Runs `faulty` without repairs, and then `cured`, which does what `advice` says.
#[track_caller]
fn follow(cluster: &Cluster, faulty: &str, code: &str, advice: &str, cured: &str) {
    let unrepaired =
        |command: &str| cluster.job(&command.replace("srun ", "srun --gpu-preflight=warn "));
    let job = unrepaired(faulty);
    let help = job
        .says(&format!("[{code}]"))
        .stderr
        .split_once("  help: ")
        .unwrap()
        .1;
    assert!(help.contains(advice), "{job}");
    cluster.assert_quiet(&unrepaired(cured));
}

#[test]
fn on_masks() {
    let cluster = start!(Site::new().keeping_masks());
    let with = |setting: &str| format!("{setting} srun --gres=gpu:1 which-gpu");
    follow(
        &cluster,
        &with("CUDA_VISIBLE_DEVICES=3"),
        "mask-mismatch",
        "use CUDA_VISIBLE_DEVICES=0",
        &with("CUDA_VISIBLE_DEVICES=0"),
    );
    follow(
        &cluster,
        &with("CUDA_DEVICE_ORDER=pci_bus_id"),
        "mask-invalid",
        "PCI_BUS_ID",
        &with("CUDA_DEVICE_ORDER=PCI_BUS_ID"),
    );
    follow(
        &cluster,
        "srun which-gpu",
        "gpu-not-requested",
        "--gres=gpu:1",
        &with(""),
    );
}

#[test]
fn on_builds() {
    let cluster = start!(node("a100", "550.163.01"));
    cluster.admin(
        "lookalike torch /opt/cpu 2.8.0 cpu; lookalike torch /opt/new 2.11.0 13.0 sm_80; lookalike torch /opt/fit 2.8.0 12.8 sm_80
         lookalike torch /opt/hopper 2.8.0 12.8 sm_90; lookalike program /opt/ptx 8.4 compute_70; lookalike program /opt/cubin 8.4 sm_80",
    );
    let fit = importing("/opt/fit", "torch");
    follow(
        &cluster,
        &importing("/opt/cpu", "torch"),
        "framework-cpu-only",
        "install a CUDA build of torch",
        &fit,
    );
    follow(
        &cluster,
        &importing("/opt/new", "torch"),
        "driver-too-old",
        "install a CUDA 12 build of torch",
        &fit,
    );
    follow(
        &cluster,
        &importing("/opt/hopper", "torch"),
        "arch-unsupported",
        "a build that has sm_80",
        &fit,
    );
    follow(
        &cluster,
        "srun --gres=gpu:1 /opt/ptx",
        "arch-jit",
        "a build that has sm_80",
        "srun --gres=gpu:1 /opt/cubin",
    );
}

#[test]
fn on_libraries() {
    let cluster = start!(node("a100", "550.163.01"));
    cluster.admin(&format!(
        "lookalike stub /opt/stubs; ln -s libcuda.so /opt/stubs/libcuda.so.1; lookalike compat /opt/compat 535.183.01 470,535
         lookalike torch /opt/torch 2.5.1 12.4 sm_80; lookalike libraries /opt/old libnvJitLink.so.12
         lookalike tensorflow /opt/tf 2.16.1 12.3; cd /opt/tf/lib/python3*/site-packages
         lookalike libraries nvidia/all/lib {CUDA_12}; lookalike libraries nvidia/cudnn/lib libcudnn.so.8"
    ));
    let healthy = "srun --gres=gpu:1 which-gpu";
    for (folder, code) in [
        ("/opt/stubs", "libcuda-stub"),
        ("/opt/compat", "libcuda-compat"),
    ] {
        let advice = format!("take {folder} out of LD_LIBRARY_PATH");
        follow(
            &cluster,
            &format!("LD_LIBRARY_PATH={folder} {healthy}"),
            code,
            &advice,
            healthy,
        );
    }
    for (prefix, module, code) in [
        ("/opt/torch", "torch", "library-shadowed"),
        ("/opt/tf", "tensorflow", "library-missing"),
    ] {
        let step = importing(prefix, module).replace("srun", "srun --gpu-preflight=warn");
        let job = cluster.job(&format!("export LD_LIBRARY_PATH=/opt/old; {step}"));
        let line = advised(job.says(code));
        cluster.assert_quiet(
            &cluster.job(&format!("export LD_LIBRARY_PATH=/opt/old; {line}; {step}")),
        );
    }
}

#[test]
fn on_mpi() {
    let cluster = start!(Site::new());
    follow(
        &cluster,
        "srun -n2 hello-mpich",
        "pmi-singletons",
        "srun --mpi=pmi2",
        "srun --mpi=pmi2 -n2 hello-mpich",
    );
    if cluster.has_mpi_type("pmix") {
        follow(
            &cluster,
            "srun -n2 hello-openmpi",
            "pmi-mismatch",
            "srun --mpi=pmix",
            "srun --mpi=pmix -n2 hello-openmpi",
        );
    }
    let launched_by = |mpi: &str| format!("gpu-preflight run -- mpirun.{mpi} -n 2 hello-mpich");
    cluster
        .batch("-n2", &launched_by("openmpi"))
        .says("use the mpirun of the MPI that the program was built with");
    cluster.assert_quiet(
        cluster
            .batch("-n2", &launched_by("mpich"))
            .says("rank 1 of 2"),
    );
}
