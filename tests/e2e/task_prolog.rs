//! The binary as Slurm's TaskProlog, with and without the plugin.

use crate::harness::{Site, codes};

fn with_task_prolog(site: Site, script: &str) -> Site {
    site.file("/opt/site/task-prolog", format!("#!/bin/sh\n{script}"))
        .slurm("TaskProlog=/opt/site/task-prolog")
}

#[test]
fn without_the_plugin_it_repairs_tells_once_and_logs() {
    let cluster = start!(with_task_prolog(
        Site::new().keeping_masks().without_plugin(),
        "exec /usr/bin/gpu-preflight task-prolog"
    ));
    cluster.assert_quiet(
        cluster
            .job("srun -n2 --gres=gpu:1 which-gpu")
            .printed(&["running on /dev/nvidia0"; 2]),
    );
    let wrong = "--gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3";
    let job = cluster.job(&format!("srun -n4 {wrong} which-gpu"));
    assert_eq!(
        ["running on /dev/nvidia0", "fixed[mask-mismatch]"]
            .map(|text| job.stdout.matches(text).count()),
        [4, 1]
    );
    cluster
        .batch(wrong, "which-gpu")
        .says("running on /dev/nvidia0")
        .says("fixed[mask-mismatch]");
    let records: Vec<_> = cluster
        .syslog()
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        codes(&records),
        ["ok", "repaired mask-mismatch", "repaired mask-mismatch"]
    );
}

#[test]
fn it_fails_the_task_only_when_strict_stops_it() {
    let cluster = start!(with_task_prolog(
        Site::new().without_plugin(),
        "exec /usr/bin/gpu-preflight task-prolog $WORDS"
    ));
    cluster.on("gpu01", "chmod 600 /dev/nvidia0");
    for words in ["", "--no-such-flag", "--config=/etc/passwd"] {
        cluster
            .job(&format!("WORDS={words} srun --gres=gpu:1 echo ran"))
            .succeeded()
            .says("ran\n");
    }
    let job = cluster.job("WORDS=--mode=strict srun --gres=gpu:1 echo started");
    assert!(
        job.says("error[gpu-denied]").status == 1 && !job.stdout.contains("started"),
        "{job}"
    );
}

#[test]
fn after_the_sites_own_lines_it_mends_their_mask_and_annotates() {
    let script = "export CUDA_VISIBLE_DEVICES=3; echo export CUDA_VISIBLE_DEVICES=3\nexec /usr/bin/gpu-preflight task-prolog";
    let cluster = start!(with_task_prolog(Site::new(), script));
    let job = cluster.job("srun --gres=gpu:1 sh -c 'which-gpu; sleep 1'");
    job.says("running on /dev/nvidia0")
        .says("fixed[mask-mismatch]");
    assert_eq!(
        cluster.annotation(&job),
        "gpu-preflight: mask-mismatch on gpu01"
    );
    assert!(
        cluster
            .records(&job)
            .iter()
            .any(|record| record["stage"] == "task-prolog" && record["verdict"] == "repaired")
    );
}
