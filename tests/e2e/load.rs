//! Many steps, several at a time.

use crate::harness::{Site, codes};

fn assert_none_is_lost(steps: usize) {
    let cluster = start!(Site::new().keeping_masks().plugin("required", "timeout_ms=60000"));
    let descriptors = || cluster.on("gpu01", "ls /proc/$(cat /run/slurmd.pid)/fd | wc -l");
    cluster.job("srun --gres=gpu:1 true");
    let before = descriptors();
    // Every other step has a wrong mask.
    let script = format!(
        "seq {steps} | xargs -P 6 -I N sh -c 'CUDA_VISIBLE_DEVICES=$((N % 2 * 3)) srun --overlap -n1 which-gpu'"
    );
    cluster.user(&format!("sbatch --gres=gpu:1 -o out -e err <<'END'\n#!/bin/sh\n{script}\nEND")).succeeded();
    for tenth in 1..=10 {
        let done = || cluster.user("cat out | wc -l").stdout.trim().parse::<usize>().unwrap();
        cluster.wait_until("the steps go on", || done() >= steps * tenth / 10);
    }
    let job = cluster.job("true");

    cluster.user("sort out | uniq -c | xargs").printed(&[&format!("{steps} running on /dev/nvidia0")]);
    cluster.user("grep -c '^gpu-preflight: ' err").printed(&[&(steps / 2).to_string()]);
    let mut records = codes(&cluster.records(&job));
    records.sort();
    assert_eq!(records, [vec!["ok"], vec!["repaired mask-mismatch"; steps / 2]].concat());
    cluster.wait_until("all our parts have ended", || cluster.parts().is_empty());
    assert_eq!((cluster.on("gpu01", "ls /run/gpu-preflight/jobs"), descriptors()), (String::new(), before));
}

#[test]
fn a_hundred_steps_all_run_are_recorded_and_leave_nothing() {
    assert_none_is_lost(100);
}

#[test]
#[ignore = "it takes minutes: make test-release"]
fn so_do_two_thousand() {
    assert_none_is_lost(2000);
}

#[test]
#[ignore = "it starves the machine: make test-release"]
fn no_task_of_a_crowded_node_has_a_child_of_ours() {
    let cluster = start!(Site::new().plugin("required", "timeout_ms=60000"));
    for _ in 0..20 {
        let job = cluster.job("srun --gres=gpu:1 --overcommit -n128 cat /proc/thread-self/children");
        cluster.assert_quiet(job.printed(&[]));
    }
}
