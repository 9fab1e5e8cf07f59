//! `run`: the command gets a repaired environment, and all else as if it had been started directly.

use crate::harness::{Site, codes, mpi::NO_SHELL_NOTE};

#[test]
fn run_repairs_the_mask_that_the_script_set_and_records_it() {
    let cluster = start!(Site::new().config(&format!("watch = false\n{NO_SHELL_NOTE}")));
    let job = cluster.batch(
        "--gres=gpu:1",
        "export CUDA_VISIBLE_DEVICES=2; gpu-preflight run -- which-gpu; sleep 1",
    );
    job.succeeded()
        .printed(&["running on /dev/nvidia0"])
        .told(&["fixed[mask-mismatch]"]);
    let records = cluster.records(&job);
    assert!(
        records.iter().any(|record| record["stage"] == "run"),
        "{records:?}"
    );
    assert!(
        codes(&records).contains(&"repaired mask-mismatch".to_owned()),
        "{records:?}"
    );

    let ranks = cluster
        .job("srun -n3 --gres=gpu:1 env CUDA_VISIBLE_DEVICES=2 gpu-preflight run -- which-gpu");
    ranks
        .printed(&["running on /dev/nvidia0"; 3])
        .told(&["fixed[mask-mismatch]"]);
}

#[test]
fn run_stops_only_under_strict() {
    let cluster =
        start!(Site::new().config("watch = false\nfindings.mask-mismatch.repair = false"));
    let script = "export CUDA_VISIBLE_DEVICES=2
                  gpu-preflight run -- echo plain; gpu-preflight run --strict -- echo strict; echo $?";
    cluster
        .batch("--gres=gpu:1", script)
        .printed(&["plain", "1"])
        .says("because of --strict");
}

#[test]
fn run_leaves_signals_status_and_stdio_to_the_command() {
    let cluster = start!(Site::new());
    for prelude in ["", "trap '' PIPE INT CHLD;", "exec <&-;"] {
        let look = |prefix: &str| {
            let show = format!(
                "{prefix} grep -E '^Sig(Ign|Blk)' /proc/self/status; {prefix} ls /proc/self/fd"
            );
            cluster
                .user(&format!("{prelude} {show}; {prefix} env | grep -v ^_="))
                .stdout
        };
        assert_eq!(look("gpu-preflight run --"), look(""), "{prelude}");
    }
    cluster
        .user("echo in | gpu-preflight run -- cat")
        .printed(&["in"])
        .told(&[]);
    for (command, status) in [
        ("sh -c 'exit 7'", 7),
        ("sh -c 'kill $$'", 143),
        ("absent", 127),
        ("/etc/passwd", 126),
    ] {
        cluster
            .user(&format!("gpu-preflight run -- {command}; echo $?"))
            .printed(&[&status.to_string()]);
    }
    cluster
        .user("gpu-preflight run --config /etc/passwd -- echo ran")
        .printed(&["ran"])
        .says("not checked: /etc/passwd");
}
