//! One build on several Slurm releases.

use std::{fs, process::Command};

use crate::harness::{Site, can_run, repository};

const JOB: &str = "CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES";

#[test]
fn the_same_build_repairs_and_annotates_on_newer_releases() {
    for release in ["24.11", "26.05"] {
        let cluster = start!(Site::new().release(release).keeping_masks().plugin("required", ""));
        assert!(cluster.admin("srun --version").contains(release));
        for job in [
            cluster.job(JOB),
            cluster.batch(
                "--gres=gpu:1 --gpu-preflight --export=ALL,CUDA_VISIBLE_DEVICES=3",
                "printenv CUDA_VISIBLE_DEVICES",
            ),
        ] {
            job.printed(&["0"]).told(&["fixed[mask-mismatch]"]);
            assert_eq!(
                (cluster.annotation(&job).as_str(), cluster.records(&job).len()),
                ("gpu-preflight: mask-mismatch on gpu01", 1)
            );
        }
    }
}

#[test]
fn a_release_that_the_plugin_does_not_know_refuses_it_and_jobs_run() {
    let cluster = start!(
        Site::new()
            .release("24.11")
            .keeping_masks()
            .file("/etc/lab/setup", "echo /opt/lab/lib/future-slurm.so >/etc/ld.so.preload")
    );
    cluster.job(JOB).succeeded().printed(&["3"]).says("Incompatible");
}

#[test]
fn without_version_matching_only_the_release_of_the_headers_loads_it() {
    if !can_run() {
        return;
    }
    let build = [
        "build",
        "--locked",
        "--package=gpu-preflight-spank",
        "--features=no-version-matching",
        "--message-format=json",
    ];
    let output = Command::new(env!("CARGO")).args(build).current_dir(repository()).output().unwrap();
    let messages = String::from_utf8(output.stdout).unwrap();
    let plugin = fs::read(messages.split('"').find(|word| word.ends_with("/libgpu_preflight.so")).unwrap()).unwrap();
    let site = || Site::new().keeping_masks().file("/usr/lib/gpu-preflight/libgpu_preflight.so", &plugin);
    start!(site()).job(JOB).printed(&["0"]);
    start!(site().release("24.11")).job(JOB).succeeded().printed(&["3"]).says("Incompatible");
}
