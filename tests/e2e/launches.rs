//! The less usual ways in which a task comes to start.

use crate::harness::{Cluster, Site, codes};

const WRONG_MASK: &str = "--gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3";

#[track_caller]
fn assert_repairs(cluster: &Cluster) {
    for job in [
        cluster.job(&format!("srun {WRONG_MASK} which-gpu")),
        cluster.batch(WRONG_MASK, "srun which-gpu"),
    ] {
        job.succeeded()
            .printed(&["running on /dev/nvidia0"])
            .told(&["fixed[mask-mismatch]"]);
        assert_eq!(codes(&cluster.records(&job)), ["repaired mask-mismatch"]);
        assert_eq!(
            cluster.annotation(&job),
            "gpu-preflight: mask-mismatch on gpu01"
        );
    }
}

#[test]
fn multi_prog_a_terminal_and_an_empty_environment_are_checked() {
    let cluster = start!(Site::new().keeping_masks());
    let job = cluster.job(&format!(
        "printf '0 which-gpu\\n1 echo other\\n' >tasks; srun -n2 {WRONG_MASK} --multi-prog tasks"
    ));
    job.printed(&["running on /dev/nvidia0", "other"])
        .told(&["fixed[mask-mismatch]"]);
    let job = cluster.job(&format!(
        "script -qec 'srun --pty {WRONG_MASK} sh -c \"which-gpu; sleep 1\"' /dev/null"
    ));
    job.succeeded()
        .says("running on /dev/nvidia0")
        .says("fixed[mask-mismatch]");
    let job =
        cluster.job("srun --gres=gpu:1 --export=CUDA_VISIBLE_DEVICES=3 /opt/lab/bin/which-gpu");
    job.printed(&["running on /dev/nvidia0"])
        .told(&["fixed[mask-mismatch]"]);
    cluster.assert_quiet(
        cluster
            .batch("--gres=gpu:1 --export=NONE", "srun /opt/lab/bin/which-gpu")
            .printed(&["running on /dev/nvidia0"]),
    );
}

#[test]
fn a_job_with_an_extern_step_and_a_private_tmp_is_checked() {
    assert_repairs(&start!(
        Site::new()
            .keeping_masks()
            .slurm("PrologFlags=Contain")
            .with_time_to_annotate()
    ));

    let site = Site::new()
        .keeping_masks()
        .slurm("PrologFlags=Contain\nJobContainerType=job_container/tmpfs")
        .with_time_to_annotate();
    let cluster = start!(site.file(
        "/etc/slurm/job_container.conf",
        "AutoBasePath=true\nBasePath=/run/containers"
    ));
    cluster.on("gpu01", "touch /tmp/of-the-node");
    cluster.job("srun test ! -e /tmp/of-the-node").succeeded();
    assert_repairs(&cluster);
    cluster.inject("0 lost 1");
    cluster
        .job("srun --gres=gpu:1 true")
        .told(&["error[gpu-lost]"]);
}

#[test]
fn a_requeued_job_is_checked_afresh_and_annotated_once() {
    let cluster = start!(Site::new().keeping_masks().file(
        "/etc/lab/setup",
        "echo AuthInfo=cred_expire=5 >>/etc/slurm/slurm.conf"
    ));
    let job = cluster.batch(
        WRONG_MASK,
        "which-gpu; [[ $SLURM_RESTART_COUNT ]] || { sleep 1; scontrol requeue $SLURM_JOB_ID; sleep 600; }",
    );
    job.succeeded()
        .printed(&["running on /dev/nvidia0"; 2])
        .told(&["fixed[mask-mismatch]"; 2]);
    assert_eq!(
        cluster
            .on("gpu01", "cat /run/driver/opens")
            .matches("uid 0\nopened /dev/nvidia0: which-gpu")
            .count(),
        2
    );
    assert_eq!(
        cluster.annotation(&job),
        "gpu-preflight: mask-mismatch on gpu01"
    );
}

#[test]
fn a_running_job_is_still_checked_after_a_reconfigure_and_a_restart_of_slurmd() {
    let cluster = start!(Site::new().keeping_masks());
    let script = format!(
        "for turn in 1 2; do touch up$turn; until [ -e go$turn ]; do sleep 0.1; done; srun {WRONG_MASK} which-gpu; done"
    );
    cluster
        .user(&format!("sbatch --gres=gpu:1 -o out --wrap '{script}'"))
        .succeeded();
    // On cgroup v2 it must start in its service's cgroup, as under systemd.
    let restart = "on gpu01 bash -ec 'pid=$(cat /run/slurmd.pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.1; done
        service=/sys/fs/cgroup/system.slice/slurmd.service; [ ! -e $service ] || echo $$ >$service/cgroup.procs; slurmd'";
    for (turn, change) in [(1, "scontrol reconfigure"), (2, restart)] {
        cluster.wait_until("the job waits", || {
            cluster.user(&format!("test -e up{turn}")).status == 0
        });
        cluster.admin(&format!(
            "{change}; sleep 3; touch /home/researcher/go{turn}"
        ));
    }
    let job = cluster.job("true");
    assert_eq!(
        cluster.user("grep -c 'running on /dev/nvidia0' out").stdout,
        "2\n"
    );
    assert_eq!(
        codes(&cluster.records(&job)),
        ["repaired mask-mismatch", "repaired mask-mismatch", "ok"]
    );
    assert_eq!(cluster.on("gpu01", "ls /run/gpu-preflight/jobs"), "");
}
