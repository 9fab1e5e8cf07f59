//! The watcher: what it tells of the programs that a script starts, and that it is never in the
//! way.

use crate::{
    harness::{Site, codes},
    software::{CUDA_11, CUDA_12},
};

/// Python that stays until the job's stderr has a finding.
pub const UNTIL_TOLD: &str =
    "import time; any(time.sleep(0.1) or 'help:' in open('err').read() for _ in range(1200))";
/// Python that stays long enough to be looked at.
const A_WHILE: &str = "import time; time.sleep(5)";

#[test]
fn a_cpu_build_that_the_script_activates_is_told_logged_and_annotated_once() {
    let cluster = start!(Site::new().impatient());
    cluster.admin("lookalike torch /opt/cpu 2.4.0 cpu");
    let script = format!(
        ". /opt/cpu/bin/activate; sleep 3
         for _ in 1 2; do python -c \"import torch; {UNTIL_TOLD}; time.sleep(3)\" & done; wait"
    );
    let job = cluster.batch("--gres=gpu:1", &script);
    job.succeeded()
        .told(&["warning[framework-cpu-only]"])
        .says("torch 2.4.0 is a CPU build");
    let records = cluster.records(&job);
    let mut found = codes(&records);
    found.sort();
    found.dedup();
    assert!(
        found.len() > 1
            && found[1..]
                .iter()
                .all(|codes| codes.starts_with("warning framework-cpu-only")),
        "{found:?}"
    );
    assert!(records.iter().any(|record| record["stage"] == "watcher"));
    assert_eq!(
        cluster.annotation(&job),
        "gpu-preflight: framework-cpu-only on gpu01"
    );
    assert_eq!(cluster.parts(), "");

    let direct = cluster.job(&format!(
        "srun -n2 --gres=gpu:1 /opt/cpu/bin/python -c 'import torch; {A_WHILE}'"
    ));
    direct.told(&["warning[framework-cpu-only]"]);
}

#[test]
fn a_mask_that_the_script_sets_is_told_and_a_launchers_masks_are_not() {
    let cluster = start!(Site::new());
    cluster.admin("lookalike torch /opt/gpu 2.8.0 12.8 sm_80");
    let script = format!(
        "export CUDA_VISIBLE_DEVICES=2; /opt/gpu/bin/python -c \"import torch; {UNTIL_TOLD}\""
    );
    cluster
        .batch("--gres=gpu:1", &script)
        .told(&["error[mask-mismatch]"]);

    let worker = format!("/opt/gpu/bin/python -c 'import torch; {A_WHILE}'");
    let script = format!(
        "for mask in 0 1 '' NoDevFiles; do CUDA_VISIBLE_DEVICES=$mask {worker} & done; CUDA_VISIBLE_DEVICES=7 sleep 5; wait"
    );
    cluster.assert_quiet(&cluster.batch("--gres=gpu:2", &script));
    cluster.assert_quiet(&cluster.job(&format!("srun -n2 --gpus-per-task=1 {worker}")));
}

#[test]
fn helpers_and_libraries_that_are_already_loaded_are_left_alone() {
    let cluster = start!(Site::new());
    cluster.admin(&format!(
        "lookalike torch /opt/both 2.8.0 12.8 sm_80; lookalike tensorflow /opt/both 2.18.0 cpu
         lookalike tensorflow /opt/cpu 2.18.0 cpu; lookalike tensorflow /opt/tf 2.18.0 12.5
         lookalike libraries /opt/cuda {CUDA_12} libcudnn.so.8
         echo 'import tensorflow; {A_WHILE}' >/opt/tensorboard"
    ));
    for script in [
        format!(
            "/opt/both/bin/python -c 'import tensorflow; {A_WHILE}; import torch; time.sleep(3)'"
        ),
        format!(
            "/opt/cpu/bin/python -c 'import tensorflow; {A_WHILE}' & /opt/both/bin/python -c 'import torch; {A_WHILE}'; wait"
        ),
        format!(
            "/opt/tf/bin/python -c 'import ctypes, glob; list(map(ctypes.CDLL, glob.glob(\"/opt/cuda/*\"))); import tensorflow; {A_WHILE}'"
        ),
        format!(
            "/opt/both/bin/python -c 'import torch; {A_WHILE}'; /opt/cpu/bin/python -c 'import tensorflow; {A_WHILE}'"
        ),
        "/opt/cpu/bin/python /opt/tensorboard".to_owned(),
    ] {
        cluster.assert_quiet(&cluster.batch("--gres=gpu:1", &script));
    }
}

#[test]
fn an_embedded_python_is_judged_by_what_it_has_loaded() {
    let cluster = start!(Site::new().impatient());
    cluster
        .admin("lookalike tensorflow /opt/cpu 2.18.0 cpu; cp /usr/bin/python3 /usr/bin/embedder");
    let load = "import glob, sys; sys.path += glob.glob('/opt/cpu/lib/*/site-packages'); import tensorflow";
    let job = cluster.batch(
        "--gres=gpu:1",
        &format!("embedder -c \"{load}; {UNTIL_TOLD}\""),
    );
    job.told(&["warning[framework-cpu-only]"])
        .says("/opt/cpu/lib/");
}

#[test]
fn a_terminal_is_written_to_only_when_the_step_ends() {
    let cluster = start!(Site::new().impatient());
    cluster.admin(&format!(
        "lookalike tensorflow /opt/tf 2.11.1 11.2; lookalike libraries /opt/cuda {CUDA_11}"
    ));
    let shell = "LD_LIBRARY_PATH=/opt/cuda /opt/tf/bin/python -c 'import tensorflow, time; time.sleep(200)' &
                 until gpu-preflight check | grep -q 'earlier'; do sleep 0.2; done; kill $!; sleep 1; echo last line";
    let job = cluster.job(&format!("cat >shell <<'END'\n{shell}\nEND\nmkfifo keys; script -qec 'srun --gres=gpu:1 --pty bash shell' /dev/null <>keys"));
    let (before, after) = job
        .stdout
        .split_once("last line")
        .unwrap_or_else(|| panic!("{job}"));
    assert!(
        !before.contains("gpu-preflight") && after.contains("error[library-missing]"),
        "{job}"
    );
}

#[test]
fn it_takes_no_signal_and_ends_with_the_step_however_processes_are_tracked() {
    let without_cgroups = |site: Site| {
        site.file(
            "/etc/lab/setup",
            "sed -i 's,proctrack/cgroup,proctrack/linuxproc,; s,task/cgroup,task/none,' /etc/slurm/slurm.conf",
        )
    };
    for site in [Site::new(), without_cgroups(Site::new())] {
        let cluster = start!(site.impatient());
        cluster.admin("lookalike torch /opt/cpu 2.4.0 cpu");
        let script = format!(
            "trap 'echo signal' USR1 HUP; sleep 2
             for signal in USR1 HUP; do (trap '' USR1 HUP; scancel --full --signal=$signal $SLURM_JOB_ID; sleep 1); done
             /opt/cpu/bin/python -c \"import torch; {UNTIL_TOLD}\""
        );
        cluster
            .batch("--gres=gpu:1", &script)
            .printed(&["signal"; 2])
            .told(&["warning[framework-cpu-only]"]);
        cluster
            .job("srun --gres=gpu:1 sleep 2; srun --gres=gpu:1 true")
            .succeeded();
        cluster.wait_until("no part is left", || cluster.parts().is_empty());
    }
}

#[test]
fn a_site_can_switch_it_off() {
    let cluster = start!(Site::new().config("watch = false"));
    cluster.admin("lookalike torch /opt/cpu 2.4.0 cpu");
    cluster.assert_quiet(&cluster.batch(
        "--gres=gpu:1",
        &format!("/opt/cpu/bin/python -c 'import torch; {A_WHILE}'"),
    ));
}

#[test]
fn an_order_that_the_script_sets_is_told() {
    let cluster = start!(Site::new());
    cluster.admin("lookalike torch /opt/gpu 2.8.0 12.8 sm_80");
    let script =
        format!("CUDA_DEVICE_ORDER=pci /opt/gpu/bin/python -c \"import torch; {UNTIL_TOLD}\"");
    cluster
        .batch("--gres=gpu:1", &script)
        .told(&["error[mask-invalid]"]);
}
