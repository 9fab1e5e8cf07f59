//! Two releases on one node, as during an upgrade.

use std::{fs, path::PathBuf, process::Stdio};

use crate::harness::{Site, can_run, script};

const RELEASE: &str = "0b607a1";

#[test]
#[ignore = "it builds the last release: make test-release"]
fn neither_half_of_the_last_release_harms_a_job_beside_the_other_half_of_this_one() {
    if !can_run() {
        return;
    }
    let built = script("build-release")
        .arg(RELEASE)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let folder = PathBuf::from(String::from_utf8(built.stdout).unwrap().trim());
    for path in [
        "/usr/bin/gpu-preflight",
        "/usr/lib/gpu-preflight/libgpu_preflight.so",
    ] {
        let old = fs::read(folder.join(path.rsplit('/').next().unwrap())).unwrap();
        let cluster = start!(
            Site::new()
                .keeping_masks()
                .file(path, old)
                .plugin("required", "mode=strict")
        );
        let script = "srun -n2 printenv CUDA_VISIBLE_DEVICES; srun -n2 --mpi=pmix hello-openmpi; gpu-preflight run -- which-gpu";
        let job = cluster.batch(
            "-n2 --gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3",
            script,
        );
        job.succeeded().printed(&[
            "3",
            "3",
            "rank 0 of 2",
            "rank 1 of 2",
            "running on /dev/nvidia0",
        ]);
        let log = cluster.syslog().join("\n");
        assert!(
            log.contains("job 1 not checked") && !log.contains("timed out"),
            "{path}: {log}"
        );
    }
}
