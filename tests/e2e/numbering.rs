//! Masks and orders as the real CUDA reads them, and cards that it leaves out of its numbering.

use crate::{
    gpus::leaving_out_the_first_card,
    harness::{Site, codes},
};

#[test]
fn a_left_out_card_that_cuda_skips_moves_no_job_and_drains_nothing() {
    let cluster =
        start!(leaving_out_the_first_card().config("node.drain = ['gpu-lost', 'gpu-unhealthy']"));
    for fault in ["0 dead 1", "0 lost 1", "0 mig 1"] {
        cluster.inject(fault);
        let job =
            cluster.job("srun --gres=gpu:1 sh -c 'which-gpu; gpu-preflight check >/dev/null'");
        cluster.assert_quiet(job.printed(&["running on /dev/nvidia1"]));
        assert_eq!(
            (
                codes(&cluster.records(&job)),
                cluster.take_roots_opens().as_str()
            ),
            (vec!["ok".into()], "0 1")
        );
        let wrong = cluster
            .job("srun --gres=gpu:2 env CUDA_VISIBLE_DEVICES=2 gpu-preflight run -- which-gpu");
        wrong
            .printed(&["running on /dev/nvidia1 /dev/nvidia2"])
            .told(&["fixed[mask-mismatch]"]);
        cluster.try_on("gpu01", "gpu-preflight node").succeeded();
        cluster.take_roots_opens();
    }
    // With memory errors it is still counted, and its fault is still nobody's.
    cluster.inject("0 ecc 1");
    cluster
        .job("srun --gres=gpu:1 which-gpu")
        .printed(&["running on /dev/nvidia1"])
        .told(&["fixed[mask-mismatch]"]);
}

#[test]
fn where_nobody_has_seen_whether_cuda_counts_a_card_the_mask_stays() {
    let hung = leaving_out_the_first_card();
    // This branch lists a card in MIG mode over the stand-in, and it is not known whether it does
    // on a real one.
    let in_doubt = leaving_out_the_first_card().driver("535");
    for (site, fault) in [(hung, "0 hang 1"), (in_doubt, "0 mig 1")] {
        let cluster = start!(site);
        cluster.inject(fault);
        let job = cluster.job("srun --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES");
        cluster.assert_quiet(job.printed(&["0"]));
        let records = cluster.records(&job);
        assert_eq!(codes(&records), ["unknown check-incomplete"]);
        assert!(
            records[0]
                .to_string()
                .contains("whether CUDA counts /dev/nvidia0 is not known"),
            "{records:?}"
        );
    }
}

#[test]
fn without_cgroups_another_jobs_dead_card_is_allowed_for() {
    let cluster = start!(Site::new().keeping_masks().unconfined());
    cluster.inject("0 dead 1");
    cluster.admin(
        "as-user neighbour salloc --no-shell --gres=gpu:1; as-user neighbour srun --jobid=1 true",
    );
    cluster
        .user("srun --gres=gpu:1 which-gpu")
        .printed(&["running on /dev/nvidia1"])
        .told(&["fixed[mask-missing]"]);
}

#[test]
fn a_card_that_dies_during_a_job_is_not_judged_by_what_the_prolog_saw() {
    let cluster = start!(leaving_out_the_first_card());
    cluster.user("salloc --no-shell --gres=gpu:1").succeeded();
    let step = || cluster.user("srun --jobid=1 which-gpu");
    step()
        .printed(&["running on /dev/nvidia1"])
        .told(&["fixed[mask-mismatch]"]);
    cluster.inject("0 dead 1");
    step().printed(&["running on /dev/nvidia1"]).told(&[]);
    let check = || cluster.user("srun --jobid=1 gpu-preflight check");
    check()
        .succeeded()
        .says("unknown[check-incomplete]")
        .says("/dev/nvidia0 fails to initialise");
    cluster.inject("1 ecc 4");
    assert_eq!(check().says("error[gpu-unhealthy]").status, 1);
}

#[test]
fn without_cgroups_no_repair_leads_past_a_card_that_has_just_died() {
    let cluster = start!(Site::new().unconfined());
    for user in ["neighbour", "researcher", "neighbour"] {
        cluster.admin(&format!("as-user {user} salloc --no-shell --gres=gpu:1"));
    }
    cluster.admin("as-user neighbour srun --jobid=1 true; as-user researcher srun --jobid=2 true");
    let run = || {
        cluster.user("srun --jobid=2 sh -c 'CUDA_VISIBLE_DEVICES=0 gpu-preflight run -- which-gpu'")
    };
    run()
        .printed(&["running on /dev/nvidia1"])
        .told(&["fixed[mask-mismatch]"]);
    cluster.inject("0 dead 1");
    run().printed(&["running on /dev/nvidia1"]).told(&[]);
}

#[test]
fn a_jobs_own_dead_card_is_the_one_thing_that_it_is_told() {
    let cluster = start!(Site::new());
    cluster.inject("0 dead 1");
    cluster
        .job("srun --gres=gpu:1 which-gpu")
        .printed(&["no GPU: CUDA error 100"])
        .told(&["error[gpu-unhealthy]"]);
    cluster.inject("0 mig 1");
    let job = cluster.job("srun --gres=gpu:1 which-gpu");
    job.printed(&["no GPU: CUDA error 100"])
        .told(&["error[gpu-unhealthy]"])
        .says("in MIG mode and has no instance");
}

#[test]
fn odd_masks_that_cuda_accepts_are_left_alone() {
    let cluster = start!(Site::new().keeping_masks());
    for mask in [
        "GPU-01c0ffee000040008000000000000001",
        "GPU-01c0ffee-0000-4000-8000-000000000001)",
        "4294967297",
    ] {
        let job = cluster.job(&format!(
            "CUDA_VISIBLE_DEVICES='{mask}' srun --gres=gpu:2 which-gpu"
        ));
        cluster.assert_quiet(job.printed(&["running on /dev/nvidia1"]));
    }
    let blank_first = "CUDA_VISIBLE_DEVICES=' GPU-01c0ffee' srun --gres=gpu:2 which-gpu";
    cluster
        .job(blank_first)
        .printed(&["running on /dev/nvidia0 /dev/nvidia1"])
        .told(&["fixed[mask-mismatch]"]);
}

#[test]
fn an_order_that_cuda_refuses_is_repaired_where_its_meaning_is_plain() {
    let cluster = start!(Site::new());
    let job = |order: &str, option: &str| {
        cluster.job(&format!(
            "CUDA_DEVICE_ORDER={order} srun --gres=gpu:1 {option} which-gpu"
        ))
    };
    for order in [
        "pci_bus_id",
        "''",
        r#"'"PCI_BUS_ID"'"#,
        r"$'FASTEST_FIRST\r'",
    ] {
        job(order, "--gpu-preflight=off").printed(&["no GPU: CUDA error 101"]);
        job(order, "")
            .printed(&["running on /dev/nvidia0"])
            .told(&["fixed[mask-invalid]"]);
    }
    job("0", "")
        .printed(&["no GPU: CUDA error 101"])
        .told(&["error[mask-invalid]"])
        .says("unset CUDA_DEVICE_ORDER");
    for order in ["PCI_BUS_ID", "FASTEST_FIRST"] {
        cluster.assert_quiet(&job(order, ""));
    }
    cluster.assert_quiet(&cluster.job("CUDA_DEVICE_ORDER=0 srun true"));
}

#[test]
fn a_repair_of_the_order_does_not_undo_one_of_the_mask() {
    let cluster = start!(leaving_out_the_first_card());
    let job = cluster
        .job("CUDA_DEVICE_ORDER= srun --gres=gpu:1 sh -c 'echo $CUDA_DEVICE_ORDER; which-gpu'");
    job.printed(&["PCI_BUS_ID", "running on /dev/nvidia1"])
        .told(&["fixed[mask-invalid]", "fixed[mask-mismatch]"]);
}
