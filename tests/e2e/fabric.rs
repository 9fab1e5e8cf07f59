//! A registration with Fabric Manager, which CUDA waits 30 s for.

use crate::harness::{Site, codes};

fn hopper() -> Site {
    Site::new().node("0:h100 1:h100 2:h100 3:h100", "gpu:4")
}

#[test]
fn one_that_ends_in_time_disturbs_neither_a_strict_job_nor_the_node() {
    let cluster = start!(hopper().config("mode = 'strict'\nnode.drain = ['fabric-not-ready']"));
    let finish_soon = || {
        cluster.on(
            "gpu01",
            "(sleep 3; echo '* fabric 3' >/run/driver/state) &>/dev/null &",
        )
    };
    for state in ["* fabric 1", "* fabric 2"] {
        cluster.inject(state);
        finish_soon();
        cluster.assert_quiet(
            cluster
                .job("srun --gres=gpu:1 which-gpu")
                .printed(&["running on /dev/nvidia0"]),
        );
        cluster.wait_until("nothing follows it any more", || cluster.parts().is_empty());
    }
    cluster.inject("* fabric 2");
    finish_soon();
    cluster
        .try_on("gpu01", "gpu-preflight node")
        .succeeded()
        .says("gpu-preflight: ok");
}

#[test]
fn a_script_that_is_running_is_not_requeued_for_one_that_lasts() {
    let cluster = start!(hopper().config("node.drain = ['fabric-not-ready']"));
    cluster.inject("0 fabric 2");
    cluster
        .user("sbatch --gres=gpu:1 --wrap 'sleep 600'")
        .succeeded();
    cluster.wait_until("it is followed", || cluster.parts().contains("part fabric"));
    cluster.wait_until("it has been followed", || {
        !cluster.parts().contains("part fabric")
    });
    assert_eq!(cluster.admin("squeue --noheader --format=%T"), "RUNNING");
    assert!(cluster.take_drains().contains("fabric-not-ready"));
}

#[test]
fn one_that_lasts_is_logged_drains_and_is_told_without_holding_a_job_up() {
    let cluster = start!(hopper().config("node.drain = ['fabric-not-ready']"));
    cluster.inject("0 fabric 2");
    cluster.user("salloc --no-shell --gres=gpu:1").succeeded();
    cluster.user("srun --jobid=1 true").succeeded().told(&[]);
    // While it is followed, other cards are examined as usual.
    let neighbour = cluster.user("srun --gres=gpu:1 --gpu-preflight=verbose which-gpu");
    neighbour
        .says("gpu-preflight: ok")
        .printed(&["running on /dev/nvidia1"]);

    cluster.wait_until("it has been followed", || cluster.parts().is_empty());
    let strict = "srun --jobid=1 --gpu-preflight=strict echo ran";
    cluster
        .user(strict)
        .printed(&[])
        .told(&["error[fabric-not-ready]"])
        .says("within the 30 s that CUDA waits");
    assert!(cluster.take_drains().contains("fabric-not-ready"));
    // A minute later it may have cleared.
    cluster.on(
        "gpu01",
        "touch -d '1 minute ago' /run/gpu-preflight/jobs/1.4241/snapshot.json",
    );
    cluster.user(strict).printed(&["ran"]);

    let next = cluster
        .job("scancel 1; while squeue -h | grep -q .; do sleep 0.1; done; srun --gres=gpu:1 true");
    next.told(&["error[fabric-not-ready]"]);
    assert!(codes(&cluster.records(&next)).contains(&"error fabric-not-ready".to_owned()));
    assert!(cluster.take_drains().contains("fabric-not-ready"));
    assert_eq!(
        cluster
            .try_on("gpu01", "gpu-preflight node --dry-run")
            .says("error[fabric-not-ready]")
            .status,
        1
    );
    cluster.inject("0 fabric 3");
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 which-gpu"));
}
