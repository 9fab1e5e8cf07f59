//! Many steps, several at a time.

use crate::harness::{Site, codes};

#[test]
fn a_hundred_steps_all_run_are_recorded_and_leave_nothing() {
    let steps = 100;
    let cluster = start!(
        Site::new()
            .keeping_masks()
            .plugin("required", "timeout_ms=60000")
    );
    let descriptors = || cluster.on("gpu01", "ls /proc/$(cat /run/slurmd.pid)/fd | wc -l");
    cluster.job("srun --gres=gpu:1 true");
    let before = descriptors();
    // Every other step has a wrong mask.
    let script = format!(
        "seq {steps} | xargs -P 6 -I N sh -c 'CUDA_VISIBLE_DEVICES=$((N % 2 * 3)) srun --overlap -n1 which-gpu'"
    );
    cluster
        .user(&format!(
            "sbatch --gres=gpu:1 -o out -e err <<'END'\n#!/bin/sh\n{script}\nEND"
        ))
        .succeeded();
    for tenth in 1..=10 {
        let done = || {
            cluster
                .user("cat out | wc -l")
                .stdout
                .trim()
                .parse::<usize>()
                .unwrap()
        };
        cluster.wait_until("the steps go on", || done() >= steps * tenth / 10);
    }
    let job = cluster.job("true");

    cluster
        .user("sort out | uniq -c | xargs")
        .printed(&[&format!("{steps} running on /dev/nvidia0")]);
    cluster
        .user("grep -c '^gpu-preflight: ' err")
        .printed(&[&(steps / 2).to_string()]);
    let mut records = codes(&cluster.records(&job));
    records.sort();
    assert_eq!(
        records,
        [vec!["ok"], vec!["repaired mask-mismatch"; steps / 2]].concat()
    );
    cluster.wait_until("all our parts have ended", || cluster.parts().is_empty());
    assert_eq!(
        (
            cluster.on("gpu01", "ls /run/gpu-preflight/jobs"),
            descriptors()
        ),
        (String::new(), before)
    );
}

#[test]
#[ignore = "it takes a quarter of an hour: make test-load"]
fn twenty_thousand_mixed_steps_lose_no_record_and_fail_no_job() {
    const STEPS: usize = 500;
    /// `mixed-step` cancels so many of a job's steps before their check has ended.
    const CANCELLED_EARLY: usize = 2;
    let jobs: usize = std::env::var("GPU_PREFLIGHT_JOBS").map_or(40, |jobs| jobs.parse().unwrap());
    let site = Site::new()
        .keeping_masks()
        .plugin("required", "timeout_ms=4000")
        .file(
            "/opt/lab/bin/mixed-step",
            include_str!("../programs/mixed-step"),
        )
        .file(
            "/etc/lab/setup",
            "file-server; cp /bin/true /opt/python3.11; mkdir /srv/export/{1..500}",
        );
    let cluster = start!(site);
    let descriptors = || cluster.on("gpu01", "ls /proc/$(cat /run/slurmd.pid)/fd | wc -l");
    cluster.job("srun --gres=gpu:1 true");
    let before = descriptors();

    // The mount returns between jobs, so each ends with reads of ours stuck on it.
    for _ in 0..jobs {
        cluster.admin("echo hung >/lab/fs/hang");
        let job = cluster.batch(
            "--gres=gpu:1",
            &format!("seq {STEPS} | xargs -P 12 -n 1 mixed-step"),
        );
        let (done, failed): (Vec<&str>, Vec<&str>) =
            job.stdout.lines().partition(|line| *line == "done");
        assert_eq!((done.len(), failed, job.status), (STEPS, Vec::new(), 0));
        cluster.admin("rm /lab/fs/hang /lab/fs/held");
        cluster.wait_until("all our parts have ended", || {
            cluster.admin("pgrep gpu-preflight || true").is_empty()
        });
    }

    let repairs = |files: &str| {
        cluster.on(
            "gpu01",
            &format!("sleep 1; cat {files} | sort -u | grep -c '\"verdict\":\"repaired\"'"),
        )
    };
    let expected = (jobs * (STEPS - CANCELLED_EARLY)).to_string();
    assert_eq!(
        [
            repairs("/var/log/gpu-preflight/*"),
            repairs("/var/log/syslog")
        ],
        [expected.clone(), expected]
    );
    let left = cluster.on("gpu01", "ls /run/gpu-preflight/jobs; find /sys/fs/cgroup -name 'job_*'; find /tmp -name 'gpu-preflight*'");
    assert_eq!((left, descriptors()), (String::new(), before));
}

#[test]
#[ignore = "it starves the machine: make test-release"]
fn no_task_of_a_crowded_node_has_a_child_of_ours() {
    let cluster = start!(Site::new().plugin("required", "timeout_ms=60000"));
    for _ in 0..20 {
        let job =
            cluster.job("srun --gres=gpu:1 --overcommit -n128 cat /proc/thread-self/children");
        cluster.assert_quiet(job.printed(&[]));
    }
}
