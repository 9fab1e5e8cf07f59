//! NVIDIA's own libraries, in each branch that can be had, and the doubles held to them.

use crate::harness::{Site, codes};

#[test]
fn each_branch_in_debians_current_releases() {
    repairs_drains_and_is_quiet_when_healthy(&["470", "535", "550"]);
}

#[test]
#[ignore = "Debian keeps these in releases that it may withdraw: make test-drivers"]
fn the_oldest_and_the_newest_branch() {
    repairs_drains_and_is_quiet_when_healthy(&["450", "555"]);
}

fn repairs_drains_and_is_quiet_when_healthy(branches: &[&str]) {
    for branch in branches {
        let site = Site::new()
            .driver(branch)
            .keeping_masks()
            .config("node.drain = ['gpu-unhealthy']");
        let cluster = start!(site);
        assert!(
            cluster
                .on("gpu01", "nvidia-smi -q")
                .contains(&format!(" : {branch}.")),
            "{branch}"
        );

        let healthy = cluster.job("srun --gres=gpu:2 which-gpu");
        cluster.assert_quiet(healthy.printed(&["running on /dev/nvidia0 /dev/nvidia1"]));
        assert_eq!(codes(&cluster.records(&healthy)), ["ok"], "{branch}");
        let stale = cluster.job("CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1 which-gpu");
        stale
            .printed(&["running on /dev/nvidia0"])
            .told(&["fixed[mask-mismatch]"]);
        cluster
            .job("srun --gres=gpu:3 gpu-preflight selftest")
            .succeeded()
            .says(" 0 differ");

        let holder = cluster.on("gpu01", "sleep 600 &>/dev/null & echo $!");
        cluster.inject(&format!("0 holder {holder}\n0 holder-mib 7"));
        cluster
            .job("srun --gres=gpu:1 true")
            .told(&["warning[gpu-busy]"])
            .says("holds 7 MiB");
        cluster.inject("0 ecc 3");
        cluster
            .job("srun --gres=gpu:1 true")
            .told(&["error[gpu-unhealthy]"])
            .says("since the last reset: 3");
        assert!(cluster.take_drains().contains("gpu-unhealthy"), "{branch}");
    }
}

/// It knows neither MIG, nor remapped rows, nor the fabric. Its libcuda does not run over the
/// stand-in.
#[test]
#[ignore = "Debian keeps it in a release that it may withdraw: make test-drivers"]
fn the_oldest_nvml_lacks_most_calls_and_still_finds_a_fault() {
    let cluster = start!(
        Site::new()
            .driver("418")
            .node("0:v100", "gpu:1")
            .gres("Name=gpu File=/dev/nvidia0")
    );
    cluster
        .try_on("gpu01", "gpu-preflight node")
        .succeeded()
        .says("gpu-preflight: ok on gpu01");
    cluster.inject("0 lost 1");
    cluster
        .job("srun --gres=gpu:1 true")
        .told(&["error[gpu-lost]"])
        .says("NVML reports it as lost");
}

#[test]
fn a_card_that_the_driver_does_not_support_is_unknown_and_not_ok() {
    let cluster = start!(
        Site::new()
            .driver("470")
            .node("0:h100", "gpu:1")
            .gres("Name=gpu File=/dev/nvidia0")
    );
    cluster
        .try_on("gpu01", "gpu-preflight node")
        .says("gpu-preflight: unknown")
        .says("NVML failed on finding it");
}

/// Every answer that the product or a test takes from either library, under each fault that both
/// can play.
const CONTRACT: &str = r#"
    cards="0000:10:00.0 0000:20:00.0 0000:30:00.0 0000:40:00.0 0000:50:00.0"
    ask() { : >/run/driver/opens; as-user researcher ask-nvml "$1" $cards; cut -d: -f1 /run/driver/opens | sort -u; }
    list() { as-user researcher env "$@" which-gpu; }
    ask 2
    for fault in '' '1 dead 1' '* dead 1' '1 lost 1' '0 mig 1' '* ecc 3' '* remap-pending 1' '* remap-failed 1' \
      '* retire-pending 1' '* recovery 1' '3 fabric 3' $'0 holder 1\n0 holder-mib 7'; do
      echo "$fault" | tee /run/driver/state; ask 0; list
    done
    : >/run/driver/state
    for mask in '' -1 2,0 1,9,0 1,1 ' 1' 1x -0 4294967297 all GPU-01 GPU-0 GPU-02,1 1,GPU-02 GPU-03c0ffee0000,GPU-00; do
      list CUDA_VISIBLE_DEVICES="$mask"
    done
    for order in PCI_BUS_ID FASTEST_FIRST pci_bus_id ''; do list CUDA_DEVICE_ORDER="$order"; done
    chmod 600 /dev/nvidia2; ask 0; list
    echo 570.86.15 >/sys/module/nvidia/version; ask 0"#;

#[test]
fn the_doubles_answer_as_the_real_libraries_do() {
    let site = || Site::new().node("2:a100 0:h100 3:v100 1:t400", "gpu:4");
    let real = start!(site().driver("550")).try_on("gpu01", CONTRACT);
    real.says("ecc=0:3")
        .says("handle=15")
        .says("CUDA error 101")
        .says("init=18");
    let double = start!(site().doubles("550.0.1")).try_on("gpu01", CONTRACT);
    for (line, expected) in double.stdout.lines().zip(real.stdout.lines()) {
        assert_eq!(line, expected, "{double}");
    }
    assert_eq!(double.stdout.len(), real.stdout.len());
}

#[test]
fn roots_examination_leaves_the_machines_device_nodes_as_they_are() {
    let cluster = start!(Site::new());
    cluster.on(
        "gpu01",
        "chmod 660 /dev/nvidia0; rm /dev/nvidia1 /dev/nvidia-uvm",
    );
    let state = || {
        cluster.on(
            "gpu01",
            "stat -c '%n %a' /dev/nvidia*; cat /proc/1/mountinfo",
        )
    };
    let before = state();
    // The module would give its nodes another mode than the one that they have in the child's /dev.
    cluster.on(
        "gpu01",
        "sed -i 's/Mode: .*/Mode: 432/' /proc/driver/nvidia/params",
    );
    cluster.inject("* ecc 1");
    cluster
        .job("srun --gres=gpu:2 true")
        .says("/dev/nvidia0, /dev/nvidia1 need a reset");
    cluster
        .try_on(
            "gpu01",
            "gpu-preflight node; gpu-preflight check --deep; gpu-preflight selftest",
        )
        .says("uvm-missing");
    assert_eq!(state(), before);
    cluster.on("gpu01", "nvidia-smi -L");
    assert_ne!(state(), before, "unconfined, NVML does change them");
}
