//! A record holds paths, versions and the values of the variables that are judged, and no other
//! text of a user's.

use crate::harness::{Cluster, Job, Site};

/// Planted wherever a user's text is read.
const SECRET: &str = "s3cr3t";
const IMPORT: &str =
    "/opt/env/bin/python -c 'import tensorflow; token = \"s3cr3t\"' --token s3cr3t";

/// A conda environment whose TensorFlow lacks its libraries, so that what activation would set is
/// told.
fn install_environment(cluster: &Cluster) {
    cluster
        .admin("lookalike tensorflow /opt/env 2.16.1 12.3; mkdir -p /opt/env/conda-meta /opt/env/etc/conda/activate.d");
}

fn write(cluster: &Cluster, path: &str, text: &str) {
    cluster.admin(&format!(
        "mkdir -p $(dirname {path}); cat >{path} <<'END'\n{text}\nEND"
    ));
}

/// Asserts that the job gave `evidence`, and that the secret is not in what it printed or in
/// anything that is kept.
#[track_caller]
fn assert_private(cluster: &Cluster, job: &Job, evidence: &str) {
    job.says(evidence);
    let kept = [
        job.stdout.clone(),
        job.stderr.clone(),
        cluster.syslog().join("\n"),
        cluster.annotation(job),
        cluster.admin("cat /lab/log/*/gpu-preflight/* 2>/dev/null || true"),
        cluster.on("gpu01", "grep -rah '' /run/gpu-preflight || true"),
    ];
    for text in kept {
        assert!(!text.contains(SECRET), "{text}\n{job}");
    }
}

#[test]
fn an_activation_line_gives_only_the_library_paths_own_value() {
    let cluster = start!(Site::new());
    install_environment(&cluster);
    let known = "activation would set LD_LIBRARY_PATH=/opt/cuda (";
    let unknown = "activation would set LD_LIBRARY_PATH (";
    for (script, evidence) in [
        ("export LD_LIBRARY_PATH=/opt/cuda TOKEN=s3cr3t", known),
        (
            "export TOKEN=s3cr3t LD_LIBRARY_PATH=\"/opt/cuda\";export KEY=s3cr3t",
            known,
        ),
        ("export LD_LIBRARY_PATH='/opt/cuda'&&log-in s3cr3t", known),
        ("export LD_LIBRARY_PATH=/opt/cuda # s3cr3t", known),
        ("export LD_LIBRARY_PATH=/opt/cuda \\\n  TOKEN=s3cr3t", known),
        ("export LD_LIBRARY_PATH=$(fetch --token s3cr3t)", unknown),
        (
            "export LD_LIBRARY_PATH=\"`fetch s3cr3t`:${MORE:-s3cr3t}\"",
            unknown,
        ),
        (
            "export LD_LIBRARY_PATH=\"/opt/cuda s3cr3t\ns3cr3t\"",
            unknown,
        ),
    ] {
        write(&cluster, "/opt/env/etc/conda/activate.d/vars.sh", script);
        let job = cluster.job(&format!("srun --gres=gpu:1 {IMPORT}"));
        job.told(&["error[library-missing]"]);
        assert!(
            cluster
                .records(&job)
                .iter()
                .any(|record| record.to_string().contains(evidence)),
            "{script}"
        );
        assert_private(&cluster, &job, evidence);
    }
    assert_private(
        &cluster,
        &cluster.job(&format!(
            "srun --gres=gpu:1 gpu-preflight check --json -- {IMPORT}"
        )),
        unknown,
    );
}

#[test]
fn a_kernels_saved_facts_hold_no_argument_and_no_other_variable() {
    let cluster = start!(Site::new());
    install_environment(&cluster);
    let script =
        "export XLA_FLAGS=s3cr3t CUDA_KEY=s3cr3t LD_s3cr3t=$(fetch)\nexport s3cr3t KEY_s3cr3t=1";
    write(&cluster, "/opt/env/etc/conda/activate.d/vars.sh", script);
    let state =
        r#"{"env_vars": {"CUDNN_KEY": "s3cr3t", "s3cr3t": "1", "LD_LIBRARY_PATH": "/opt/cuda"}}"#;
    write(&cluster, "/opt/env/conda-meta/state", state);
    let spec = r#"{"argv": ["/opt/env/bin/python", "-m", "ipykernel", "--key=s3cr3t"], "display_name": "s3cr3t",
                   "env": {"TOKEN": "s3cr3t", "KEY_s3cr3t": "1"}}"#;
    write(
        &cluster,
        "/usr/share/jupyter/kernels/direct/kernel.json",
        spec,
    );
    write(
        &cluster,
        "/opt/env/share/jupyter/kernels/python3/kernel.json",
        spec,
    );
    write(
        &cluster,
        "/usr/share/jupyter/kernels/broken/kernel.json",
        r#"{"argv": "python --key=s3cr3t"}"#,
    );
    cluster
        .user("mkdir .conda; echo /opt/env >.conda/environments.txt")
        .succeeded();
    for (kernel, evidence) in [
        (
            "direct",
            "activation would set LD_LIBRARY_PATH=/opt/cuda (/opt/env/conda-meta/state)",
        ),
        ("conda-env-env-py", "library-missing"),
        ("broken", "it needs argv as a list of strings"),
    ] {
        let job = cluster.job(&format!(
            "srun --gres=gpu:1 gpu-preflight check --json --kernel {kernel}"
        ));
        assert_private(&cluster, &job, evidence);
    }
}

#[test]
fn a_packages_files_and_a_scripts_text_stay_where_they_are() {
    let script =
        "#!/usr/bin/env -S TOKEN=s3cr3t /opt/cpu/bin/python -Xs3cr3t\nimport torch # s3cr3t";
    let cluster = start!(Site::new().file("/opt/train", script));
    cluster.admin(
        "lookalike torch /opt/cpu '2.4.0 built with s3cr3t' cpu
         echo 'prompt = s3cr3t' >>/opt/cpu/pyvenv.cfg
         cd /opt/cpu/lib/*/site-packages; printf '%s\\n' s3cr3t 'import os # s3cr3t' >mine.pth",
    );
    for prefix in ["", "gpu-preflight check --json --"] {
        let job = cluster.job(&format!(
            "srun --gres=gpu:1 {prefix} env KEY=s3cr3t /opt/train s3cr3t"
        ));
        assert_private(&cluster, &job, "torch 2.4.0 is a CPU build");
    }
}

#[test]
fn the_list_given_to_export_is_not_saved() {
    let cluster = start!(Site::new());
    let script = "echo $SLURM_EXPORT_ENV | grep -q TOKEN && gpu-preflight check --json";
    assert_private(
        &cluster,
        &cluster.batch("--gres=gpu:1 --export=ALL,TOKEN=s3cr3t", script),
        "\"variables\"",
    );
}

#[test]
fn what_cannot_be_judged_is_named_without_its_text() {
    let cluster = start!(Site::new());
    let preload = r#"#include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) void quit() { puts("s3cr3t"); exit(3); }"#;
    write(&cluster, "/opt/quit.c", preload);
    cluster.admin("cc -shared -fPIC /opt/quit.c -o /opt/quit.so");
    cluster
        .user("mkdir .openmpi; echo 'pmix = s3cr3t' >.openmpi/mca-params.conf")
        .succeeded();
    let check = "srun --gres=gpu:1 gpu-preflight check --json --";
    let verbose = "srun --gres=gpu:1 --gpu-preflight=verbose";
    for (command, evidence) in [
        (
            format!("{check} mpirun.openmpi -x KEY=s3cr3t -ps3cr3t hello-openmpi"),
            "the option in its argument 3",
        ),
        (
            format!("{check} hello-openmpi s3cr3t"),
            "mca-params.conf sets pmix",
        ),
        (
            format!("{check} env MPIR_CVAR_PMI_VERSION=s3cr3t hello-mpich"),
            "MPIR_CVAR_PMI_VERSION is set",
        ),
        (
            format!("{verbose},deep --export=LD_PRELOAD=/opt/quit.so /bin/true >/dev/null"),
            "exited with status 3",
        ),
    ] {
        assert_private(&cluster, &cluster.job(&command), evidence);
    }
}
