//! `selftest`, and through it the mask model against the real `cuInit`.

use crate::harness::Site;

/// The same 5,000 on every run: lists of numbers and UUIDs, well written and not.
fn generated_masks() -> Vec<String> {
    const NUMBERS: [&str; 14] = [
        "0",
        "1",
        "2",
        "3",
        "0",
        "1",
        "2",
        "3",
        "4",
        "01",
        "010",
        "4294967297",
        "4294967295",
        "18446744073709551617",
    ];
    const BEFORE: [&str; 12] = ["", "", "", "", "", "", " ", "\t", "+", "-", "\"", "x"];
    const AFTER: [&str; 14] = [
        "", "", "", "", "", "", " ", "\r", ")", "-", "x", ".5", ";1", "f",
    ];
    let mut seed: u64 = 20_260_101;
    let mut below = move |limit: usize| {
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % limit
    };
    let mut masks = Vec::new();
    for _ in 0..5000 {
        let mostly_uuids = below(2) == 0;
        let mut entries = Vec::new();
        for _ in 0..=below(4) {
            let mut entry = NUMBERS[below(NUMBERS.len())].to_owned();
            if mostly_uuids == (below(10) > 0) {
                let minor = below(5);
                let uuid = format!("{minor:02x}c0ffee-0000-4000-8000-{minor:012x}");
                let (cut, kind) = (below(uuid.len()), below(8));
                entry = match kind {
                    0 | 1 => format!("GPU-{}", &uuid[..cut]),
                    2 => format!("GPU-{}", uuid.replace('-', "")),
                    3 => format!("GPU-{}", uuid.to_uppercase()),
                    4 => format!(
                        "GPU-{}{}{}",
                        &uuid[..cut],
                        ["-", "--", "1"][below(3)],
                        &uuid[cut..]
                    ),
                    _ => format!("GPU-{uuid}"),
                };
            }
            // Anything before a UUID ends the list, so most are spared it.
            let before = if entry.starts_with('G') && below(3) > 0 {
                ""
            } else {
                BEFORE[below(BEFORE.len())]
            };
            entries.push(format!("{before}{entry}{}", AFTER[below(AFTER.len())]));
        }
        masks.push(entries.join([",", ",", ",", ",", ", ", ",,"][below(6)]));
    }
    masks
}

#[test]
fn the_mask_model_agrees_with_the_real_cuinit_on_5000_masks() {
    let flags: String = generated_masks()
        .iter()
        .map(|mask| format!("--mask={mask}\n"))
        .collect();
    let cluster = start!(
        Site::new()
            .node("2:a100 0:a100 3:a100 1:a100", "gpu:4")
            .file("/opt/masks", flags.trim_end_matches('\n'))
    );
    let mut rows = Vec::new();
    // In parts, since a command of the harness has a time limit.
    for part in 1..=5 {
        let commands = format!(
            r"split -n r/{part}/5 /opt/masks | xargs -d '\n' srun --gres=gpu:4 gpu-preflight selftest"
        );
        let table = cluster.user(&commands).stdout;
        rows.extend(
            table
                .lines()
                .filter(|row| row.contains("  mask \""))
                .map(str::to_owned),
        );
    }
    let that = |sign: &str| {
        rows.iter()
            .filter(|row| row.contains(sign))
            .collect::<Vec<_>>()
    };
    assert_eq!(that("DIFFERS"), [""; 0]);
    assert_eq!(rows.len(), 5000);
    // The rest are UUIDs with other text inside them, on which the branches differ.
    assert!(
        that("agrees").len() > 4700,
        "{} were predicted",
        that("agrees").len()
    );
    assert!(
        that("error 100").len() > 500
            && that("error 101").len() > 100
            && that("nvidia3 nvidia").len() > 100
    );
}

#[test]
fn its_report_names_nobody_and_replays_to_the_same_table() {
    let cluster = start!(
        Site::new()
            .node("2:a100 0:h100 3:a100 1:a100", "gpu:4")
            .keeping_masks()
    );
    let own_mask = "CUDA_VISIBLE_DEVICES=GPU-01c0ffee-0000-4000-8000-000000000001";
    let table = cluster.job(&format!(
        "{own_mask} srun --gres=gpu:3 gpu-preflight selftest"
    ));
    table
        .succeeded()
        .says("3 of 4 GPUs can be opened in a job")
        .says("nvidia2 nvidia0 nvidia1")
        .says(" 0 differ");

    let report = cluster.job(&format!(
        "{own_mask} srun --gres=gpu:3 gpu-preflight selftest --json | tee saved"
    ));
    for private in ["gpu01", "researcher", "4241", "c0ffee"] {
        assert!(
            !report.succeeded().stdout.contains(private),
            "{private} is in {report}"
        );
    }
    let replayed = cluster.user("gpu-preflight selftest --from saved");
    assert_eq!(
        replayed.succeeded().stdout.lines().last(),
        table.stdout.lines().last()
    );
    assert_eq!(
        cluster
            .user("gpu-preflight selftest --json --from - <saved")
            .json(),
        report.json()
    );
}

#[test]
fn it_exits_1_where_the_driver_does_otherwise_and_2_without_a_gpu() {
    let cluster = start!(Site::new());
    for skipped in ["0 dead 1", "1 lost 1", "0 mig 1"] {
        cluster.inject(skipped);
        cluster
            .job("srun --gres=gpu:3 --gpu-preflight=off gpu-preflight selftest")
            .succeeded()
            .says(" 0 differ");
    }
    // For a card that lacks power, CUDA gives up on all the others too. Nothing that we read tells
    // that.
    cluster.inject("0 dead 1\n* dead-status 28");
    let job = cluster.job("srun --gres=gpu:3 --gpu-preflight=off gpu-preflight selftest");
    assert_eq!(
        job.says("DIFFERS  nvidia1 nvidia2")
            .says("error 101")
            .status,
        1
    );

    cluster.inject("* crash 1");
    let job = cluster.job("srun --gres=gpu:1 --gpu-preflight=off gpu-preflight selftest");
    assert_eq!(
        job.says("NVML crashed")
            .says("libcuda did not load, crashed or hung")
            .status,
        1
    );
    assert_eq!(
        cluster
            .job("srun gpu-preflight selftest")
            .says("can open no NVIDIA GPU")
            .status,
        2
    );
}
