//! Faults of the driver and the cards, as a job, the logs and `gpu-preflight node` see them.

use crate::harness::{Cluster, Site, codes};

/// Asserts that a job on the first two GPUs is told `label`, runs, and is annotated, and that root logs it.
#[track_caller]
fn assert_found(cluster: &Cluster, label: &str, evidence: &str) {
    let (severity, code) = label.trim_end_matches(']').split_once('[').unwrap();
    let job = cluster.batch("--gres=gpu:2", "srun true");
    job.succeeded().told(&[label]).says(evidence);
    assert_eq!(cluster.annotation(&job), format!("gpu-preflight: {code} on gpu01"));
    let mut records = cluster.records(&job);
    records.retain(|record| record["source"] == "root" && record["stage"] == "prolog");
    assert_eq!(codes(&records), [format!("{severity} {code}")]);
    let report = cluster.admin(&format!("gpu-preflight report --job {} /lab/log/gpu01/syslog", job.id));
    assert!(report.contains(code), "{report}");
    assert_eq!(cluster.try_on("gpu01", "gpu-preflight node").says(label).status, i32::from(severity == "error"));
}

#[test]
fn each_fault_of_a_card_reaches_its_job_and_no_other() {
    let cluster = start!(Site::new());
    for (fault, label, evidence) in [
        ("nvmlDeviceGetHandle 1 error 15", "error[gpu-lost]", "/dev/nvidia1 has fallen off the bus"),
        (
            "nvmlDeviceGetTotalEccErrors 1 value 3 3",
            "error[gpu-unhealthy]",
            "uncorrected ECC errors since the last reset: 3",
        ),
        ("nvmlDeviceGetFieldValues 1 value 145 1", "error[gpu-unhealthy]", "could not be remapped"),
        ("nvmlDeviceGetFieldValues 1 value 144 1", "error[gpu-unhealthy]", "until a reset"),
        ("nvmlDeviceGetHandle 1 error 16", "error[gpu-unhealthy]", "demands a reset"),
        ("nvmlDeviceGetGpuFabricInfo 1 value 2", "error[fabric-not-ready]", "is in progress"),
        ("nvmlDeviceGetGpuFabricInfo 1 value 3 10", "error[fabric-not-ready]", "registration failed"),
    ] {
        cluster.inject(fault);
        assert_found(&cluster, label, evidence);
        cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 true"));
    }
}

#[test]
fn an_unknown_error_is_a_lost_card_only_if_the_bus_agrees() {
    let cluster = start!(Site::new());
    cluster.inject("nvmlDeviceGetHandle 1 error 999");
    let job = cluster.job("srun --gres=gpu:2 true");
    cluster.assert_quiet(&job);
    assert_eq!(codes(&cluster.records(&job)), ["ok", "unknown check-incomplete"]);
    cluster.on("gpu01", r"head -c 64 /dev/zero | tr '\0' '\377' >/sys/bus/pci/devices/0000:20:00.0/config");
    assert_found(&cluster, "error[gpu-lost]", "all ones");
    cluster.on("gpu01", "rm -r /proc/driver/nvidia/gpus/0000:20:00.0");
    assert_found(&cluster, "error[gpu-lost]", "gres.conf lists it, and the driver does not");
}

#[test]
fn faults_of_the_driver_are_named() {
    let cluster = start!(Site::new());
    cluster.on("gpu01", "mv /dev/nvidia-uvm /dev/aside");
    assert_found(&cluster, "warning[uvm-missing]", "no setuid nvidia-modprobe");
    cluster.admin("install -m 4755 /bin/true /usr/bin/nvidia-modprobe");
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 true"));

    cluster.on("gpu01", "mv /dev/aside /dev/nvidia-uvm; echo 570.86.15 >/sys/module/nvidia/version");
    cluster.inject("nvmlInit * error 18");
    let both = "the kernel module is 570.86.15 and the driver's libraries are 580.65.06";
    assert_found(&cluster, "error[driver-mismatch]", both);
    cluster.try_on("gpu01", "as-user researcher gpu-preflight check").says(both);

    cluster.on("gpu01", "rm -r /sys/module/nvidia /proc/driver/nvidia");
    assert_found(&cluster, "error[driver-missing]", "kernel module is not loaded");
    cluster.assert_quiet(&cluster.job("srun true"));
}

#[test]
fn a_cancelled_jobs_worker_is_named_to_the_admin_alone() {
    let site =
        Site::new().file("/etc/lab/setup", "sed -i s,proctrack/cgroup,proctrack/linuxproc, /etc/slurm/slurm.conf");
    let cluster = start!(site);
    cluster.admin("as-user neighbour sbatch --gres=gpu:1 --wrap '(setsid sh -c \"echo \\$\\$ >pid; exec sleep 600\" &); sleep 600'");
    cluster.wait_until("the worker runs", || cluster.admin("cat /home/neighbour/pid || true").parse::<u32>().is_ok());
    let pid = cluster.admin("scancel 1; cat /home/neighbour/pid");
    cluster.job("true");
    cluster.inject(&format!("nvmlDeviceGetComputeRunningProcesses_v3 0 value {pid} 32212254720"));
    assert_found(&cluster, "warning[gpu-busy]", "a process holds 30720 MiB");

    let job = cluster.job("srun --gres=gpu:1 sh -c 'sleep 1; gpu-preflight check --json; cat /run/gpu-preflight/jobs/$SLURM_JOB_ID.4241/*.json*'");
    assert!(!job.says("gpu-busy").to_string().contains("neighbour"), "{job}");
    assert!(
        cluster
            .records(&job)
            .iter()
            .any(|record| record.to_string().contains(&format!("pid {pid} (sleep) of neighbour")))
    );
}

#[test]
fn services_other_jobs_and_old_errors_are_no_faults() {
    let site = Site::new()
        .node("0:a100", "gpu:1,shard:4")
        .gres("Name=gpu File=/dev/nvidia0 Flags=nvidia_gpu_env\nName=shard Count=4");
    let cluster = start!(site);
    cluster.admin("as-user neighbour sbatch --gres=shard:1 --wrap '(setsid sh -c \"echo \\$\\$ >pid; exec sleep 600\" &); sleep 600'");
    cluster
        .wait_until("the neighbour runs", || cluster.admin("cat /home/neighbour/pid || true").parse::<u32>().is_ok());
    let assert_healthy = |faults: &str| {
        cluster.inject(faults);
        let job = cluster.user("srun --gres=shard:1 --gpu-preflight=verbose true");
        job.succeeded().told(&[]).says("gpu-preflight: ok");
    };
    let holding = |pid: &str| format!("nvmlDeviceGetComputeRunningProcesses_v3 0 value {pid} 1000000");
    let neighbour = holding(&cluster.admin("cat /home/neighbour/pid"));
    assert_healthy(&neighbour);
    cluster.admin("scontrol suspend 1");
    assert_healthy(&neighbour);
    cluster.admin("scontrol resume 1");
    for service in ["nv-hostengine", "nvidia-persistenced", "Xorg", "nvidia-cuda-mps-server"] {
        assert_healthy(&holding(
            &cluster.on("gpu01", &format!("cp /bin/sleep /tmp/{service}; /tmp/{service} 600 &>/dev/null & echo $!")),
        ));
    }
    assert_healthy(
        "nvmlDeviceGetTotalEccErrors 0 value 0 7 900\nnvmlDeviceGetFieldValues 0 value 143 2\nnvmlDeviceGetGpuFabricInfo 0 value 3",
    );
    assert_healthy("nvmlDeviceGetTotalEccErrors 0 error 3\nnvmlDeviceGetGpuFabricInfo 0 error 3");
    assert!(cluster.on("gpu01", "cat /run/driver/calls").matches("nvmlInit").count() >= 9);
}

#[test]
fn a_neighbour_on_another_mig_instance_is_not_in_the_way() {
    let caps = "mkdir /dev/nvidia-caps; for n in 1 2 3 4; do mknod -m 666 /dev/nvidia-caps/nvidia-cap$n c 508 $n; done";
    let gres = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[1-2] Flags=no_gpu_env\n\
                Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[3-4] Flags=no_gpu_env";
    let cluster = start!(Site::new().node("0:a100", "gpu:2").gres(gres).file("/etc/lab/node-setup", caps));
    let stranger = cluster.on("gpu01", "sleep 600 &>/dev/null & echo $!");
    cluster.inject(&format!(
        "nvmlDeviceGetMigMode 0 value 1\nnvmlDeviceGetComputeRunningProcesses_v3 0 value {stranger} 1000000 1"
    ));
    let job = cluster.job("CUDA_VISIBLE_DEVICES=MIG-0-0,MIG-0-1 srun --gres=gpu:2 printenv CUDA_VISIBLE_DEVICES");
    cluster.assert_quiet(job.printed(&["MIG-0-0,MIG-0-1"]));
    assert_eq!(codes(&cluster.records(&job)), ["ok"]);

    // Slurm names instances by UUID only with its NVML plugin, so the prolog is given here what slurmd would give it.
    let prolog = |job: u32, instance: u32| {
        let slurm =
            format!("SLURM_SCRIPT_CONTEXT=prolog_slurmd SLURM_JOB_ID={job} SLURM_JOB_UID=4241 SLURMD_NODENAME=gpu01");
        cluster.on(
            "gpu01",
            &format!("{slurm} SLURM_JOB_GPUS={instance} CUDA_VISIBLE_DEVICES=MIG-0-{instance} gpu-preflight prolog"),
        );
        cluster.syslog().iter().any(|line| line.contains(&format!("\"job\":{job},")) && line.contains("gpu-busy"))
    };
    assert_eq!([prolog(100, 0), prolog(101, 1)], [false, true]);
}

#[test]
fn one_failed_card_hides_no_other_and_a_missing_call_is_unknown() {
    let cluster = start!(Site::new().config("node.timeout_ms = 3000"));
    cluster
        .try_on("gpu01", "gpu-preflight node")
        .succeeded()
        .says("gpu-preflight: ok on gpu01")
        .says("/dev/nvidia3, NVIDIA A100");
    cluster.inject("nvmlDeviceGetHandle 0 hang\nnvmlDeviceGetHandle 1 error 15\nnvmlDeviceGetGpuFabricInfo 2 error 13\nnvmlDeviceGetTotalEccErrors 3 value 1");
    for user in ["as-user researcher", ""] {
        let record = cluster.try_on("gpu01", &format!("{user} gpu-preflight node --json")).json();
        assert_eq!(codes(std::slice::from_ref(&record)), ["error gpu-lost gpu-unhealthy check-incomplete"]);
        let unknown = "NVML timed out after 3000 ms before it answered for /dev/nvidia0; /dev/nvidia2: this driver lacks the call for its fabric state";
        assert_eq!(record["findings"][2]["message"], unknown);
    }
}

#[test]
fn as_the_health_check_it_drains_for_the_sites_codes_and_resumes_nothing() {
    let site = Site::new()
        .config("node.drain = ['gpu-lost']")
        .slurm("HealthCheckProgram=/usr/share/gpu-preflight/health-check\nHealthCheckInterval=1");
    let cluster = start!(site);
    cluster.inject("nvmlDeviceGetHandle 2 error 15");
    cluster.wait_until("the node is drained", || cluster.admin("sinfo --noheader --list-reasons").contains("gpu01"));
    cluster.inject("");
    cluster.on("gpu01", "gpu-preflight node");
    assert_eq!(cluster.take_drains(), "gpu01 gpu-preflight: gpu-lost: /dev/nvidia2 has fallen off the bus");
}

#[test]
fn a_machine_that_slurm_does_not_list_and_a_masked_proc_are_no_faults() {
    let cluster = start!(Site::new().gres("Name=gpu File=/dev/nvidia[0-3]"));
    assert!(cluster.admin("gpu-preflight node").starts_with("gpu-preflight: ok on head"));
    cluster.on("gpu01", "mv /proc/driver/nvidia/gpus /proc/driver/aside");
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 which-gpu"));
}

#[test]
fn a_card_that_autodetect_misses_is_logged_and_hides_no_fault_of_the_driver() {
    let cluster = start!(Site::new().release("24.11").gres("AutoDetect=nvidia"));
    cluster.on("gpu01", "rm -r /proc/driver/nvidia/gpus/0000:40:00.0");
    cluster.try_on("gpu01", "gpu-preflight node").says("slurm.conf declares 4 GPUs, and the driver lists 3");
    cluster.inject("nvmlInit * error 18");
    cluster.job("srun --gres=gpu:1 true").told(&["error[driver-mismatch]"]);
}

#[test]
fn strict_stops_for_neither_another_steps_gpu_nor_what_may_have_cleared() {
    let cluster = start!(Site::new().plugin("optional", "mode=strict"));
    cluster.inject("nvmlDeviceGetTotalEccErrors 1 value 1");
    let job = cluster.job("salloc --gres=gpu:2 sh -c 'srun --gres=gpu:1 which-gpu; srun --gres=gpu:2 which-gpu'");
    job.printed(&["running on /dev/nvidia0"]).says("stopped the step");

    cluster.inject("nvmlDeviceGetGpuFabricInfo 0 value 2");
    cluster
        .user("salloc --no-shell --gres=gpu:1; srun --jobid=2 echo ran")
        .printed(&[])
        .told(&["error[fabric-not-ready]"]);
    cluster.inject("");
    cluster.on("gpu01", "touch -d '1 minute ago' /run/gpu-preflight/jobs/2.4241/snapshot.json");
    cluster.user("srun --jobid=2 gpu-preflight check").succeeded().says("Now:\ngpu-preflight: ok");
}
