//! Set-ups that look like faults and are none.

use crate::harness::{Site, codes};

#[test]
fn a_healthy_job_runs_as_before_and_leaves_one_record_a_node() {
    let cluster = start!(Site::two_nodes());
    let state = r#"bash -c 'compgen -e | grep -v SPANK; ls /proc/$$/fd; pgrep -cP $$; exec grep -E "^(Sig[BIP]|ShdPnd|Umask)" /proc/self/status'"#;
    let [with, without] = ["", "--gpu-preflight=off"]
        .map(|option| cluster.job(&format!("srun --gres=gpu:1 {option} {state}; true")));
    cluster.admin("sed -i 's/$/ disabled/' /etc/slurm/plugstack.conf");
    let disabled = cluster.job(&format!("srun --gres=gpu:1 {state}; true"));
    cluster.admin("sed -i 's/ disabled//' /etc/slurm/plugstack.conf");
    assert_eq!(
        (&with.stdout, &without.stdout),
        (&disabled.stdout, &disabled.stdout)
    );

    let job = cluster.batch("-N2 -n4 --gres=gpu:2", "srun true; srun true");
    cluster.assert_quiet(&job);
    assert_eq!(codes(&cluster.records(&job)), ["ok", "ok"]);
    assert_eq!(cluster.records(&cluster.job("srun -N2 true")).len(), 0);
    assert_eq!(
        cluster.on(
            "gpu01",
            "sed '/uid 0$/d' /run/driver/opens; ls /run/gpu-preflight/jobs"
        ),
        ""
    );
}

#[test]
fn a_healthy_job_makes_no_rpc() {
    let cluster = start!(Site::new().keeping_masks());
    let kinds_after = |job: &str| {
        cluster.admin("sdiag --reset");
        cluster.user(job).succeeded();
        cluster.syslog();
        // Slurm's own requests that come when they please are left out.
        cluster.admin("sdiag | grep -oE '\\bREQUEST_[A-Z_]+' | grep -vE 'READY|PING|REGISTRATION|COMPLETE|TERMINATE|STATS' | sort -u")
    };
    let without = kinds_after("srun --gres=gpu:1 --gpu-preflight=off true");
    assert_eq!(kinds_after("srun --gres=gpu:1 true"), without);
    assert_ne!(
        kinds_after("CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1 true"),
        without
    );
}

#[test]
fn the_cgroup_renumbers_whatever_the_order_of_minors_pci_and_gres() {
    let cluster = start!(
        Site::new()
            .node("2:a100 0:h100 3:a100 1:a100", "gpu:4")
            .gres("Name=gpu File=/dev/nvidia[3,0,2,1] Flags=nvidia_gpu_env")
    );
    cluster
        .user("sbatch --gres=gpu:3 --wrap 'sleep 600'")
        .succeeded();
    cluster.wait_until("three GPUs are taken", || {
        cluster.admin("squeue --noheader --format=%T") == "RUNNING"
    });
    let job = cluster.batch(
        "--gres=gpu:1",
        "echo $SLURM_JOB_GPUS $CUDA_VISIBLE_DEVICES; srun which-gpu; scancel 1",
    );
    cluster.assert_quiet(job.printed(&["3 0", "running on /dev/nvidia1"]));
    assert_eq!(codes(&cluster.records(&job)), ["ok"]);
}

#[test]
fn binding_and_steps_without_gpus_are_quiet() {
    let cluster = start!(Site::new());
    let each = ["running on /dev/nvidia0", "running on /dev/nvidia1"];
    for options in [
        "--gpus-per-task=1",
        "--gres=gpu:2 --gpu-bind=single:1",
        "--gres=gpu:2 --gpu-bind=map_gpu:1,0",
    ] {
        let job = cluster.job(&format!("srun -n2 {options} which-gpu"));
        cluster.assert_quiet(job.printed(&each));
        assert!(
            codes(&cluster.records(&job))
                .iter()
                .all(|record| record.starts_with("ok")),
            "{options}"
        );
    }
    cluster.assert_quiet(&cluster.job("salloc --gres=gpu:1 srun --gres=none which-gpu; true"));
    cluster
        .batch(
            "--gres=gpu:1 --gpu-preflight",
            "srun --gres=none which-gpu; true",
        )
        .succeeded()
        .told(&[]);
}

#[test]
fn tasks_that_share_their_gpus_are_quiet() {
    let cluster = start!(Site::new().release("24.11"));
    let job = cluster.job("srun -n2 --gpus-per-task=1 --gres-flags=allow-task-sharing which-gpu");
    cluster.assert_quiet(job.printed(&["running on /dev/nvidia0", "running on /dev/nvidia1"]));
    assert_eq!(codes(&cluster.records(&job)), ["ok"]);
}

#[test]
fn autodetect_on_the_simulated_driver_is_quiet() {
    let cluster = start!(
        Site::new()
            .release("24.11")
            .node("2:a100 3:a100 0:a100 1:a100", "gpu:4")
            .gres("AutoDetect=nvidia")
    );
    let job = cluster.job("srun --gres=gpu:2 which-gpu");
    cluster.assert_quiet(&job);
    assert_eq!(codes(&cluster.records(&job)), ["ok"]);
    cluster.on("gpu01", "chmod 600 /dev/nvidia0");
    cluster
        .job("srun --gres=gpu:4 true")
        .told(&["error[gpu-denied]"]);
}

#[test]
fn a_stale_list_of_gpus_from_the_submitting_job_is_not_believed() {
    let cluster = start!(Site::new());
    let stale = "SLURM_JOB_GPUS=2 SLURM_STEP_GPUS=1 SLURM_GPUS_ON_NODE=1 CUDA_VISIBLE_DEVICES=0";
    for job in [
        cluster.job(&format!("{stale} srun true")),
        cluster.batch(
            &format!("--export=ALL,{}", stale.replace(' ', ",")),
            "srun true",
        ),
    ] {
        cluster.assert_quiet(&job);
        assert_eq!(cluster.records(&job).len(), 0);
    }
}

#[test]
fn a_launcher_may_hand_out_the_jobs_gpus_or_none() {
    let cluster = start!(Site::new().keeping_masks());
    let script = "for mask in 0 1 '' -1 GPU-01c0; do
                    export CUDA_VISIBLE_DEVICES=$mask
                    srun printenv CUDA_VISIBLE_DEVICES; gpu-preflight check >/dev/null || exit
                  done";
    let job = cluster.batch("--gres=gpu:2", script);
    cluster.assert_quiet(job.printed(&["0", "1", "", "-1", "GPU-01c0"]));
    assert_eq!(codes(&cluster.records(&job)), ["ok"]);
}

#[test]
fn amds_gpus_are_unknown_and_their_variables_stay() {
    let site = Site::new()
        .node("0:mi210 1:mi210 2:mi210 3:mi210", "gpu:4")
        .gres("Name=gpu File=/dev/dri/renderD[128-131] Flags=no_gpu_env");
    let cluster = start!(site);
    let job = cluster.job("ROCR_VISIBLE_DEVICES=0,3 HIP_VISIBLE_DEVICES=0,1 srun --gres=gpu:2 --gpu-preflight=strict printenv {ROCR,HIP}_VISIBLE_DEVICES");
    cluster.assert_quiet(job.printed(&["0,3", "0,1"]));
    assert_eq!(codes(&cluster.records(&job)), ["unknown check-incomplete"]);
}

#[test]
fn a_cuda_program_on_a_node_without_gpus_or_driver_is_quiet() {
    let cluster = start!(Site::new().node("", "").gres(""));
    let job = cluster.job("ROCR_VISIBLE_DEVICES=0 srun which-gpu; true");
    cluster.assert_quiet(job.printed(&["no GPU: CUDA error 100"]));
    assert_eq!(cluster.syslog().len(), 0);
}

#[test]
fn a_slower_unlisted_card_changes_nothing() {
    let cluster = start!(
        Site::new()
            .node("0:t400 1:a100 2:a100 3:a100", "gpu:3")
            .gres("Name=gpu File=/dev/nvidia[1-3]")
    );
    let job = cluster.job(
        "srun --gres=gpu:1 --gpu-preflight=strict sh -c 'echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; which-gpu'",
    );
    cluster.assert_quiet(job.printed(&["0", "running on /dev/nvidia1"]));
}

#[test]
fn shards_of_one_card_are_quiet() {
    let cluster = start!(
        Site::new()
            .node("0:a100 1:a100", "gpu:2,shard:8")
            .gres("Name=gpu File=/dev/nvidia[0-1] Flags=nvidia_gpu_env\nName=shard Count=8")
    );
    let job = cluster.job("srun --gres=shard:2 which-gpu");
    cluster.assert_quiet(job.printed(&["running on /dev/nvidia0"]));
    assert_eq!(codes(&cluster.records(&job)), ["ok"]);
}

#[test]
fn driver_files_that_block_are_not_read_or_not_waited_for() {
    // Opening a FIFO waits, as reading the file of a GPU that is slow to wake does. The real CUDA
    // would wait too.
    let blocking = "for file in /proc/driver/nvidia/gpus/*/information; do rm $file; mkfifo -m 444 $file; done";
    let cluster = start!(Site::new().file("/etc/lab/node-setup", blocking));
    let job = cluster.job("srun --gres=gpu:1 true");
    cluster.assert_quiet(&job);
    // NVML reads them too, so the prolog gives up.
    assert_eq!(
        codes(&cluster.records(&job)),
        ["ok", "unknown check-incomplete"]
    );
    cluster
        .job("srun --gres=gpu:1 --gpu-preflight true")
        .succeeded()
        .says("gpu: /dev/nvidia0");

    let cluster = start!(
        Site::new()
            .unconfined()
            .file("/etc/lab/node-setup", blocking)
            .plugin("optional", "prolog=off")
    );
    let job = cluster.job("srun --gres=gpu:1 true");
    cluster.assert_quiet(&job);
    assert_eq!(
        cluster.records(&job)[0]["findings"][1]["message"],
        "reading /proc/driver/nvidia/gpus timed out after 250 ms"
    );
}
