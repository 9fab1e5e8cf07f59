//! `check --kernel`, on look-alikes.

use crate::{
    harness::{Cluster, Site},
    software::CUDA_11,
};

/// A conda environment whose TensorFlow gets its libraries from activate.d, and a kernel that
/// starts its Python directly.
pub fn install_unactivated(cluster: &Cluster, kernel_module: &str) {
    cluster.admin(&format!(
        r#"lookalike tensorflow /opt/envs/tf 2.11.1 11.2; cd /opt/envs/tf
        lookalike libraries lib {CUDA_11} libcudnn.so.8
        mkdir -p conda-meta etc/conda/activate.d share/jupyter/kernels/python3 /usr/share/jupyter/kernels/tf
        printf '%s\n' 'export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$CONDA_PREFIX/lib/' 'export TOKEN=hunter2' >etc/conda/activate.d/cuda.sh
        echo '{{"argv": ["/opt/envs/tf/bin/python", "-m", "ipykernel_launcher", "-f", "{{connection_file}}"],
               "display_name": "tf", "language": "python", "env": {{"PYTHONPATH": "{kernel_module}"}}}}' |
          tee share/jupyter/kernels/python3/kernel.json >/usr/share/jupyter/kernels/tf/kernel.json"#
    ));
}

#[test]
fn a_kernel_that_skips_activation_is_told_what_that_would_have_set() {
    let cluster = start!(Site::new());
    install_unactivated(&cluster, "");
    let check = |name: &str| {
        cluster.job(&format!(
            "srun --gres=gpu:1 gpu-preflight check --kernel {name}"
        ))
    };
    let job = check("TF");
    job.says("error[library-missing]")
        .says("activation would set LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$CONDA_PREFIX/lib/");
    assert!(
        job.says("would set TOKEN").status == 1 && !job.stdout.contains("hunter2"),
        "{job}"
    );

    cluster.user("mkdir .conda; echo /opt/envs/tf >.conda/environments.txt");
    check("conda-env-opt-tf-py")
        .succeeded()
        .says("nb_conda_kernels activates /opt/envs/tf");
    cluster.admin(
        "echo 'export LD_LIBRARY_PATH=$(cat list)' >/opt/envs/tf/etc/conda/activate.d/cuda.sh",
    );
    check("conda-env-opt-tf-py")
        .succeeded()
        .says("only a shell can tell what /opt/envs/tf/etc/conda/activate.d/cuda.sh");

    let spec = r#"{"argv": ["/opt/envs/tf/bin/python", "-m", "ipykernel"], "env": {"LD_LIBRARY_PATH": "${HOME}/../../opt/envs/tf/lib"}}"#;
    let folder = ".local/share/jupyter/kernels/tf";
    cluster.user(&format!(
        "mkdir -p {folder}; printf '\\xef\\xbb\\xbf%s\\r\\n' '{spec}' >{folder}/kernel.json"
    ));
    check("tf")
        .succeeded()
        .says("kernel.json sets LD_LIBRARY_PATH")
        .says("tensorflow 2.11.1, built for CUDA 11.2");
}

#[test]
fn a_kernel_that_cannot_be_read_is_named() {
    let cluster = start!(Site::new());
    let file = "/usr/share/jupyter/kernels/mine/kernel.json";
    for (make, name, cause) in [
        (
            "echo '{\"argv\": [],}' >",
            "mine",
            format!("{file}: trailing comma at line 1"),
        ),
        (
            "echo '{\"argv\": []}' >",
            "mine",
            format!("{file}: its argv is empty"),
        ),
        (
            "echo '{\"argv\": [\"/gone/python\"]}' >",
            "mine",
            format!("{file}: /gone/python is no program"),
        ),
        ("mkfifo", "mine", format!("{file}: not a regular file")),
        ("touch", "mien", "did you mean `mine`?".to_owned()),
    ] {
        cluster.admin(&format!(
            "mkdir -p $(dirname {file}); rm -f {file}; {make} {file}"
        ));
        assert_eq!(
            cluster
                .user(&format!("gpu-preflight check --kernel {name}"))
                .says(&cause)
                .status,
            2
        );
    }
}
