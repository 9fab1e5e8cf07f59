//! `--gpu-preflight`, wherever it can be given.

use crate::harness::Site;

const CARRIER: &str = "_SLURM_SPANK_OPTION_gpu_preflight_gpu_preflight";

#[test]
fn bare_it_prints_the_report_once_a_job() {
    let cluster = start!(Site::two_nodes().config("mode = 'off'"));
    for job in [
        cluster.job("srun -N2 -n4 --gres=gpu:1 --gpu-preflight true"),
        cluster.job("salloc -N2 --gres=gpu:1 --gpu-preflight sh -c 'srun true; srun true'"),
        cluster.batch(
            "-N2 --gres=gpu:1 --gpu-preflight",
            "srun true; srun -N1 -r1 true",
        ),
        cluster.batch("--gres=gpu:1", "#SBATCH --gpu-preflight\nsrun true"),
        cluster.batch("--gres=gpu:1 --export=NONE --gpu-preflight", "true"),
    ] {
        job.succeeded()
            .printed(&[])
            .says("gpu: /dev/nvidia0, NVIDIA A100");
        assert_eq!(
            job.stderr.matches("gpu-preflight: ok on ").count(),
            1,
            "{job}"
        );
    }
}

#[test]
fn it_reaches_the_sruns_of_a_job_and_can_ignore_a_finding() {
    let cluster = start!(Site::new().keeping_masks());
    let script = "export CUDA_VISIBLE_DEVICES=3; srun printenv CUDA_VISIBLE_DEVICES";
    cluster
        .batch("--gres=gpu:1 --gpu-preflight=warn", script)
        .printed(&["3"])
        .told(&["error[mask-mismatch]"]);
    cluster.assert_quiet(
        cluster
            .batch(
                "--gres=gpu:1 --gpu-preflight=strict,ignore=mask-mismatch",
                script,
            )
            .printed(&["3"]),
    );
}

#[test]
fn a_bad_value_is_refused_at_submission_with_the_valid_ones() {
    let cluster = start!(Site::new());
    let valid = "Valid: off, log, warn, fix, strict, verbose, deep, ignore=CODE";
    for (job, listing) in [
        (cluster.job("srun --gpu-preflight=strikt true"), valid),
        (cluster.job("salloc --gpu-preflight=fix,%n%s true"), valid),
        (cluster.batch("", "#SBATCH --gpu-preflight=yes"), valid),
        (
            cluster.batch("--gpu-preflight=ignore=mask", "true"),
            "Valid: driver-missing, driver-mismatch,",
        ),
    ] {
        assert!(job.says(listing).status != 0 && job.id == 0, "{job}");
    }
    cluster.user("srun --help").says("--gpu-preflight");
}

#[test]
fn a_forged_value_is_ignored_on_the_node() {
    let cluster = start!(Site::new().keeping_masks());
    for carrier in [CARRIER.to_owned(), format!("SLURM_SPANK_{CARRIER}")] {
        // --export puts it in the job without the client's seeing it.
        let forged = |value: &str| {
            format!("--gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3,{carrier}={value}")
        };
        cluster
            .batch(&forged("off"), "printenv CUDA_VISIBLE_DEVICES")
            .printed(&["3"]);
        cluster
            .batch(&forged("off%n../x"), "printenv CUDA_VISIBLE_DEVICES")
            .printed(&["0"])
            .told(&["fixed[mask-mismatch]"]);
    }
}
