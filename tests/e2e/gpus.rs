//! Faults of allocation, cgroup and mask, and their repairs.

use serde_json::json;

use crate::harness::{Site, codes, mpi::NO_SHELL_NOTE};

pub fn leaving_out_the_first_card() -> Site {
    Site::new()
        .node("0:a100 1:a100 2:a100 3:a100", "gpu:3")
        .gres("Name=gpu File=/dev/nvidia[1-3] Flags=nvidia_gpu_env")
}

#[test]
fn a_card_that_gres_conf_leaves_out_no_longer_takes_the_job() {
    let cluster = start!(leaving_out_the_first_card().with_time_to_annotate());
    cluster
        .job("srun --gres=gpu:1 --gpu-preflight=off which-gpu")
        .printed(&["running on /dev/nvidia0"]);

    let job = cluster
        .job("srun --gres=gpu:1 sh -c 'echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER; which-gpu'");
    job.succeeded()
        .printed(&["1 PCI_BUS_ID", "running on /dev/nvidia1"])
        .told(&["fixed[mask-mismatch]"]);
    job.says("gres.conf leaves out /dev/nvidia0")
        .says(r#"CUDA_VISIBLE_DEVICES from "0" to "1""#);
    assert_eq!(
        cluster.annotation(&job),
        "gpu-preflight: mask-mismatch on gpu01"
    );
    let records = cluster.records(&job);
    assert_eq!(codes(&records), ["repaired mask-mismatch"]);
    let expected = json!({
        "schema": 1, "cluster": "lab", "node": "gpu01", "partition": "gpu", "array_job": null, "step": "0", "uid": 4241,
        "user": "researcher", "source": "task", "stage": "task", "mode": "fix", "driver": "550.163.01",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&records[0][field], value, "{field}");
    }
    assert_eq!(
        (
            &records[0]["gpus"][0]["device"],
            &records[0]["findings"][0]["applied"]
        ),
        (&json!("/dev/nvidia1"), &json!(true))
    );

    let each = [
        "running on /dev/nvidia1",
        "running on /dev/nvidia2",
        "running on /dev/nvidia3",
    ];
    cluster
        .job("srun -n3 --gpus-per-task=1 which-gpu")
        .printed(&each)
        .told(&["fixed[mask-mismatch]"]);
}

#[test]
fn gres_conf_is_read_as_sites_write_it_also_without_local_files() {
    let site = Site::new()
        .node("1:a100 0:a100 3:a100 2:a100", "gpu:pcie:2,gpu:sxm4:1")
        .file("/etc/lab/configless", "")
        .file("/etc/lab/setup", "cd /etc/slurm; sed -i -e '/^Include nodes/r nodes.conf' -e '/^Include/d' slurm.conf")
        .gres(
            "# /dev/nvidia1 drives the display\nNodeName=gpu[02-09] Name=gpu File=/dev/nvidia[0-3]\n\
             nodename=login,gpu[01,10-12] name=gpu type=pcie \\\n  file=/dev/nvidia[2,0] # two\n\
             NODENAME=gpu01 Name=gpu Type=sxm4 MultipleFiles=/dev/nvidia3,/dev/nvidia-uvm-tools",
        );
    let cluster = start!(site);
    assert_eq!(cluster.on("gpu01", "ls /etc/slurm"), "");
    cluster
        .job("srun --gres=gpu:sxm4:1 which-gpu")
        .printed(&["running on /dev/nvidia3"])
        .told(&["fixed[mask-mismatch]"]);
    cluster
        .job("srun --gres=gpu:pcie:2 which-gpu")
        .printed(&["running on /dev/nvidia0 /dev/nvidia2"])
        .told(&["fixed[mask-mismatch]"]);
}

#[test]
fn an_inherited_mask_is_repaired_in_every_kind_of_step() {
    let cluster = start!(
        Site::new()
            .keeping_masks()
            .slurm("LaunchParameters=use_interactive_step")
    );
    cluster
        .job("CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1 --gpu-preflight=off which-gpu")
        .printed(&["no GPU: CUDA error 100"]);
    for (step, job) in [
        ("0", cluster.job("CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1 which-gpu")),
        ("batch", cluster.batch("--gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3", "which-gpu")),
        (
            "interactive",
            cluster
                .job("CUDA_VISIBLE_DEVICES=3 script -qec 'SHELL=/opt/lab/bin/which-gpu salloc --gres=gpu:1' /dev/null"),
        ),
    ] {
        job.succeeded().says("running on /dev/nvidia0").says("fixed[mask-mismatch]").says(r#"from "3" to "0""#);
        let records = cluster.records(&job);
        let expected = format!("repaired mask-mismatch{}", if step == "interactive" { " pmi-in-shell" } else { "" });
        assert_eq!((codes(&records), &records[0]["step"]), (vec![expected], &json!(step)));
    }
}

#[test]
fn an_unconfined_node_with_shuffled_minors_is_logged_and_not_repaired() {
    let cluster = start!(
        Site::new()
            .node("2:a100 3:a100 0:a100 1:a100", "gpu:4")
            .unconfined()
    );
    let job = cluster.job("salloc --quiet --gres=gpu:1 sh -c 'srun which-gpu; srun which-gpu'");
    cluster.assert_quiet(job.printed(&["running on /dev/nvidia2"; 2]));
    let records = cluster.records(&job);
    assert_eq!(codes(&records), ["warning gpu-unconfined mask-order"]);
    assert_eq!(
        records[0]["findings"][1]["message"],
        "Slurm allocated /dev/nvidia0, and its CUDA_VISIBLE_DEVICES=0 selects /dev/nvidia2"
    );
}

#[test]
fn a_job_without_gpus_on_an_unconfined_node_is_logged_and_masked_only_on_request() {
    let cluster = start!(Site::new().unconfined());
    let job = cluster.job("srun sh -c which-gpu");
    cluster.assert_quiet(
        job.printed(&["running on /dev/nvidia0 /dev/nvidia1 /dev/nvidia2 /dev/nvidia3"]),
    );
    assert_eq!(codes(&cluster.records(&job)), ["warning gpu-unconfined"]);
    assert_eq!(
        codes(&cluster.records(&cluster.job("srun --gres=gpu:1 true"))),
        ["warning gpu-unconfined"]
    );

    cluster
        .admin("mkdir /etc/gpu-preflight; echo findings.gpu-unconfined.repair = true >/etc/gpu-preflight/config.toml");
    cluster
        .job("srun sh -c which-gpu")
        .printed(&["no GPU: CUDA error 100"])
        .told(&[]);
}

#[test]
fn a_missing_mask_is_supplied_by_identity_where_other_gpus_are_open() {
    let cluster = start!(
        Site::new()
            .node("2:a100 3:h100 0:a100 1:a100", "gpu:4")
            .keeping_masks()
            .unconfined()
    );
    cluster
        .job("srun --gres=gpu:2 which-gpu")
        .printed(&["running on /dev/nvidia0 /dev/nvidia1"])
        .told(&["fixed[mask-missing]"]);
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:4 which-gpu"));
}

#[test]
fn a_private_dev_is_named_with_and_without_slurm() {
    let cluster = start!(Site::new());
    let hub = "unshare --mount sh -c 'mount -t tmpfs -o mode=755 tmpfs /dev; mknod -m 666 /dev/null c 1 3; exec \"$@\"' sh";
    let outside = cluster.try_on(
        "gpu01",
        &format!("{hub} as-user researcher gpu-preflight check"),
    );
    assert_eq!(
        outside
            .says("error[gpu-missing] on gpu01: this process has a private /dev")
            .says("PrivateDevices")
            .status,
        1
    );
    cluster
        .try_on("gpu01", "as-user researcher gpu-preflight check")
        .succeeded()
        .says("gpu-preflight: ok on gpu01");

    let inside = cluster.admin(&format!(
        "srun --gres=gpu:1 {hub} gpu-preflight check || echo status $?"
    ));
    assert!(
        inside.contains("private /dev, which lacks /dev/nvidia0, /dev/nvidiactl")
            && inside.ends_with("status 1"),
        "{inside}"
    );
}

#[test]
fn a_missing_node_is_named_only_to_the_job_that_needs_it() {
    let cluster = start!(Site::new());
    cluster.on("gpu01", "rm /dev/nvidia1");
    cluster
        .job("srun --gres=gpu:2 true")
        .succeeded()
        .told(&["error[gpu-missing]"])
        .says("/dev lacks /dev/nvidia1");
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 which-gpu"));
}

#[test]
fn a_file_mode_is_named_and_not_the_cgroup() {
    let cluster = start!(Site::new());
    cluster.on("gpu01", "chgrp video /dev/nvidia1; chmod 660 /dev/nvidia1");
    let job = cluster.job("srun --gres=gpu:2 which-gpu");
    job.printed(&["running on /dev/nvidia0"])
        .told(&["error[gpu-denied]"])
        .says("/dev/nvidia1 has mode 0660, owner 0 and group 44");
    assert!(!job.stderr.contains("cgroup"), "{job}");
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 which-gpu"));
}

#[test]
fn a_cgroup_that_denies_the_control_node_is_named() {
    let gres = "Name=gpu File=/dev/nvidia[0-2] Flags=nvidia_gpu_env\n\
                Name=gpu MultipleFiles=/dev/nvidia3,/dev/nvidiactl Flags=nvidia_gpu_env";
    let cluster = start!(Site::new().gres(gres));
    let job = cluster.job("srun --gres=gpu:1 which-gpu");
    job.printed(&["no GPU: CUDA error 100"])
        .told(&["error[gpu-denied]"])
        .says("a device cgroup denies /dev/nvidiactl");
}

#[test]
fn amds_mask_is_removed_without_a_word() {
    let cluster = start!(Site::new().gres("Name=gpu File=/dev/nvidia[0-3]"));
    let show = "sh -c 'echo ${ROCR_VISIBLE_DEVICES-unset} $CUDA_VISIBLE_DEVICES'";
    cluster
        .job(&format!("srun --gres=gpu:1 --gpu-preflight=off {show}"))
        .printed(&["0 0"]);
    let job = cluster.job(&format!("srun --gres=gpu:1 {show}"));
    cluster.assert_quiet(job.printed(&["unset 0"]));
    assert_eq!(codes(&cluster.records(&job)), ["ok mask-foreign"]);
}

#[test]
fn a_cuda_program_without_a_gpu_is_told_and_gets_no_mask() {
    let cluster = start!(Site::new());
    let job = cluster.job("srun which-gpu");
    job.printed(&["no GPU: CUDA error 100"])
        .told(&["warning[gpu-not-requested]"])
        .says("it calls cu");
    assert_eq!(
        cluster.annotation(&job),
        "gpu-preflight: gpu-not-requested on gpu01"
    );
    cluster
        .job("srun --gpu-preflight sh -c 'echo ${CUDA_VISIBLE_DEVICES-unset}'")
        .printed(&["unset"])
        .told(&["warning[gpu-not-requested]"]);
    cluster.assert_quiet(&cluster.job("srun --gpu-preflight=strict true"));
}

#[test]
fn notes_show_only_under_verbose() {
    let cluster = start!(Site::new().config(NO_SHELL_NOTE));
    cluster
        .job("srun -n2 --gpus-per-task=1 --gpu-preflight=verbose true")
        .told(&["note[gpu-bound-per-task]"]);
    cluster
        .job("srun -n2 --gres=gpu:2 --gpu-preflight=verbose true")
        .told(&[]);

    let script = "echo $SLURM_EXPORT_ENV";
    cluster
        .batch("--export=NONE --gpu-preflight=verbose", script)
        .printed(&["NONE"])
        .told(&["note[export-disabled]"]);
    cluster.batch("--gpu-preflight=verbose", script).told(&[]);
    cluster.admin("echo findings.export-disabled.repair = true >>/etc/gpu-preflight/config.toml");
    cluster.assert_quiet(cluster.batch("--export=NONE", script).printed(&["ALL"]));
}

#[test]
fn deep_asks_the_driver_under_the_repaired_environment() {
    let cluster = start!(leaving_out_the_first_card());
    let deep = "srun --gres=gpu:1 --gpu-preflight=deep,verbose true";
    cluster
        .job(deep)
        .told(&["fixed[mask-mismatch]"])
        .says("cuInit works, and finds 0000:20:00.0");
    cluster
        .job("srun --gres=gpu:1 --gpu-preflight=deep,warn true")
        .says("CUDA uses /dev/nvidia0, and this job was given /dev/nvidia1");
    // Root has examined the job's GPU by then, so its snapshot has neither fault.
    cluster
        .user("salloc --no-shell --gres=gpu:1 && srun --jobid=3 true")
        .succeeded();
    let deep = "srun --jobid=3 --gpu-preflight=deep,verbose true";
    for (fault, cause) in [
        (
            "* fabric-manager 2",
            "error 802 (CUDA_ERROR_SYSTEM_NOT_READY)",
        ),
        ("* crash 1", "cuInit crashed with SIGSEGV"),
    ] {
        cluster.inject(fault);
        cluster
            .user(deep)
            .succeeded()
            .says("error[cuda-init-failed]")
            .says(cause);
    }
    // Longer than the usual deadline, and within deep's.
    cluster.inject("0 wake-ms 2500");
    cluster
        .user("srun --gres=gpu:1 --gpu-preflight=deep,verbose true")
        .says("cuInit works");
}
