//! One user, one job or one slow service must cost the others neither a record nor an annotation.

use crate::harness::{Site, codes};

const WRONG_MASK: &str = "CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1";

#[test]
fn a_sweep_of_one_mistake_leaves_another_user_their_record_and_annotation() {
    let cluster = start!(Site::new().keeping_masks().config("log.max_bytes = 8000"));
    let neighbours_job = || {
        cluster.admin(&format!(
            "as-user neighbour env {WRONG_MASK} sleep 0.5 2>/dev/null"
        ))
    };
    neighbours_job();
    cluster.job("seq 64 | xargs -P 4 -I N srun --quiet which-gpu");
    neighbours_job();
    let annotated = |user| {
        cluster.admin(&format!(
            "squeue -h -t all -u {user} -O admin_comment:80 | grep -c gpu-preflight"
        ))
    };
    assert_eq!(annotated("neighbour"), "2");
    assert!((1..64).contains(&annotated("researcher").parse::<u32>().unwrap()));
    cluster.syslog();
    assert_eq!(
        cluster.on("gpu01", "cat /var/log/gpu-preflight/* | grep -c neighbour"),
        "2"
    );
}

#[test]
fn a_record_does_not_wait_for_the_user_database() {
    // Slurm has looked its users up by then. Only a process of ours finds the service stuck.
    let module = r#"#define _GNU_SOURCE
        #include <errno.h>
        #include <string.h>
        #include <unistd.h>
        int _nss_stuck_getpwuid_r() { while (!strcmp(program_invocation_short_name, "gpu-preflight")) pause(); return 0; }"#;
    let setup = "cc -shared -fPIC -o /usr/lib/libnss_stuck.so.2 /opt/stuck.c; sed -i 's/^passwd:/passwd: stuck/' /etc/nsswitch.conf";
    let cluster = start!(
        Site::new()
            .file("/opt/stuck.c", module)
            .file("/etc/lab/setup", setup)
    );
    cluster.inject("0 lost 1");
    let records = cluster.records(&cluster.job("srun --gres=gpu:1 true"));
    assert_eq!(
        records
            .iter()
            .filter(|record| record["verdict"] == "error")
            .count(),
        2,
        "{records:?}"
    );
    assert!(
        records
            .iter()
            .all(|record| record["uid"] == 4241 && record["user"].is_null()),
        "{records:?}"
    );
}

#[test]
fn with_run_full_a_lost_gpu_is_logged_and_never_ok() {
    let full = "mount -t tmpfs -o size=4k,mode=755,X-mount.mkdir full /run/gpu-preflight; yes >/run/gpu-preflight/filler || true";
    let cluster = start!(Site::new());
    cluster.on("gpu01", full);
    cluster.inject("0 lost 1");
    let mut found = codes(&cluster.records(&cluster.job("srun --gres=gpu:1 true")));
    found.sort();
    assert!(
        found[0] == "error gpu-lost" && found[1].starts_with("unknown") && found.len() == 2,
        "{found:?}"
    );
}

#[test]
fn an_array_task_is_not_taken_for_the_one_before_it() {
    let cluster = start!(
        Site::new()
            .node("0:a100", "gpu:1")
            .gres("Name=gpu File=/dev/nvidia0")
    );
    cluster.user("sbatch --array=1-2 --gres=gpu:1 -o out.%a --wrap 'touch up; until [ -e go ]; do sleep 0.1; done'").succeeded();
    cluster.wait_until("the first task runs", || {
        cluster.user("test -e up").status == 0
    });
    cluster.inject("0 ecc 2");
    cluster.job("touch go");
    assert_eq!(
        cluster.user("grep -l gpu-unhealthy out.*").stdout,
        "out.2\n"
    );
}

#[test]
fn a_line_to_a_stderr_that_nobody_reads_does_not_kill_srun() {
    let cluster = start!(Site::new());
    let job = cluster.job("exec 3> >(true); wait $!; srun -n2 hello-openmpi 2>&3");
    job.succeeded().printed(&["rank 0 of 2", "rank 1 of 2"]);
}
