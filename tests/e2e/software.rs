//! The software checks at a task's start and in `run`, on look-alikes. real_software.rs has the
//! real packages.

use crate::{
    harness::{Cluster, Site, codes, script, skip},
    watcher::UNTIL_TOLD,
};

pub const CUDA_12: &str = "libcudart.so.12 libcublas.so.12 libcublasLt.so.12 libcufft.so.11 libcusolver.so.11 libcusparse.so.12";
pub const CUDA_11: &str = "libcudart.so.11.0 libcublas.so.11 libcublasLt.so.11 libcufft.so.10 libcurand.so.10 \
                           libcusolver.so.11 libcusparse.so.11";
const RUNS: &str = "running on /dev/nvidia0";
/// Under the prefix of a look-alike.
const SITE: &str = "lib/$(basename $(realpath /usr/bin/python3))/site-packages";

/// One GPU of `model`, under that driver. Its libraries are NVIDIA's if that version is staged, or
/// else the doubles.
pub fn node(model: &str, driver: &str) -> Site {
    Site::new()
        .node(&format!("0:{model}"), "gpu:1")
        .gres("Name=gpu File=/dev/nvidia0 Flags=nvidia_gpu_env")
        .file("/etc/lab/driver-version", driver)
}

/// Makes a module, and gives the words that load it with Lmod.
pub fn module(cluster: &Cluster, name: &str, variable: &str, folder: &str) -> String {
    let file = format!("/opt/modules/{name}.lua");
    cluster.admin(&format!(
        "mkdir -p $(dirname {file}); echo 'prepend_path(\"{variable}\", \"{folder}\")' >{file}"
    ));
    format!(". /usr/share/lmod/lmod/init/bash; module use /opt/modules; module load {name};")
}

pub fn importing(prefix: &str, modules: &str) -> String {
    format!("srun --gres=gpu:1 {prefix}/bin/python -c 'import {modules}'")
}

#[test]
fn a_stub_is_dropped_only_where_it_is_linked_as_the_real_thing() {
    let cluster = start!(Site::new());
    cluster.admin("lookalike stub /opt/cuda/stubs; lookalike stub /opt/mixed; ln -s libcuda.so /opt/mixed/libcuda.so.1; lookalike libraries /opt/mixed libmine.so");
    let load = module(&cluster, "cuda/12", "LD_LIBRARY_PATH", "/opt/cuda/stubs");
    cluster.assert_quiet(&cluster.job(&format!("{load} srun --gres=gpu:1 which-gpu")));
    cluster.admin("ln -s libcuda.so /opt/cuda/stubs/libcuda.so.1");
    cluster.assert_quiet(&cluster.job("LIBRARY_PATH=/opt/cuda/stubs srun --gres=gpu:1 which-gpu"));

    let job = cluster.job(&format!("{load} srun --gres=gpu:1 which-gpu"));
    job.printed(&["running on /dev/nvidia0"])
        .told(&["fixed[libcuda-stub]"])
        .says("no longer has /opt/cuda/stubs");
    assert_eq!(
        cluster.annotation(&job),
        "gpu-preflight: libcuda-stub on gpu01"
    );
    cluster
        .batch(
            "--gres=gpu:1",
            &format!("{load} gpu-preflight run -- which-gpu"),
        )
        .succeeded()
        .told(&["fixed[libcuda-stub]"]);
    let mixed = cluster.job("LD_LIBRARY_PATH=/opt/mixed srun --gres=gpu:1 which-gpu");
    mixed
        .printed(&["no GPU: CUDA error 34"])
        .told(&["error[libcuda-stub]"]);

    cluster.admin("rm /opt/lab/driver/libcuda.so.1");
    cluster
        .job(&format!("{load} srun --gres=gpu:1 which-gpu"))
        .told(&["error[libcuda-stub]"]);
    cluster
        .job("srun --gres=gpu:1 which-gpu")
        .told(&["error[libcuda-missing]"]);
}

#[test]
fn a_build_is_held_to_the_floor_of_its_major_release_or_to_a_compat_library() {
    let cluster = start!(node("a100", "535.54.03"));
    cluster.admin(
        "lookalike torch /opt/new 2.11.0 13.0 'sm_75 sm_80'; lookalike torch /opt/fit 2.8.0 12.8 'sm_70 sm_80'
         lookalike compat /opt/good 595.45.04 535,580,595; lookalike compat /opt/bad 575.57.08 550,575
         lookalike program /opt/program 9 sm_80 compute_80",
    );
    let job = cluster.job(&importing("/opt/new", "torch"));
    job.told(&["error[driver-too-old]"])
        .says("torch 2.11.0 needs CUDA 13, and driver 535.54.03 stops at 12.2");
    assert_eq!(codes(&cluster.records(&job)), ["error driver-too-old"]);
    cluster
        .job("srun --gres=gpu:1 /opt/program")
        .told(&["error[driver-too-old]"]);
    cluster
        .job(&format!(
            "LD_LIBRARY_PATH=/opt/bad {}",
            importing("/opt/fit", "torch")
        ))
        .told(&["fixed[libcuda-compat]"]);
    for healthy in [
        importing("/opt/fit", "torch"),
        importing("/opt/new", "os"),
        format!(
            "LD_LIBRARY_PATH=/opt/good {}",
            importing("/opt/new", "torch")
        ),
        importing("/opt/new", "torch").replace("--gres=gpu:1", ""),
    ] {
        cluster.assert_quiet(&cluster.job(&healthy));
    }
    let strict = cluster.job(
        "srun --gres=gpu:1 --gpu-preflight=strict /opt/new/bin/python -c 'import torch; print(1)'",
    );
    assert_eq!(strict.printed(&[]).status, 1);
}

/// Runs a job with NVIDIA's own compat libcuda on its path, first as it is and then with the
/// checks.
fn under_compat(site: Site, branch: u32, expected: &str, finding: Option<&str>) {
    let cluster = start!(site);
    let provision = script("../driver/provision")
        .arg(format!("compat-{branch}"))
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&provision.stderr);
    if errors.contains("micromamba: command not found") && std::env::var_os("CI").is_none() {
        return skip("NVIDIA's compat libraries come from conda-forge, which needs micromamba");
    }
    assert!(provision.status.success(), "{errors}");
    let folder = String::from_utf8(provision.stdout).unwrap();
    let job = |option: &str| {
        cluster.job(&format!(
            "LD_LIBRARY_PATH={} srun --gres=gpu:1 {option} which-gpu",
            folder.trim_end()
        ))
    };
    job("--gpu-preflight=off").printed(&[expected]);
    let checked = job("");
    checked.printed(&[RUNS]);
    match finding {
        Some(text) => _ = checked.told(&["fixed[libcuda-compat]"]).says(text),
        None => cluster.assert_quiet(&checked),
    }
}

#[test]
fn a_real_compat_library_is_dropped_over_the_modules_that_it_refuses() {
    for (module, why) in [
        ("575.64.05", "it is older than the driver"),
        ("580.65.06", "it is older than the driver"),
        ("575.51.03", "of branch 575 it accepts only 575.57.08"),
        (
            "555.42.02",
            "it accepts drivers 535, 550, 560, 565, 570, 575",
        ),
    ] {
        under_compat(
            node("a100", module),
            575,
            "no GPU: CUDA error 803",
            Some(why),
        );
    }
    under_compat(
        node("a100", "595.44.02"),
        595,
        "no GPU: CUDA error 803",
        Some("it accepts only 595.45.04"),
    );
    for module in ["550.163.01", "575.57.08", "575.57.09"] {
        under_compat(node("a100", module), 575, RUNS, None);
    }
}

#[test]
fn a_real_compat_library_is_dropped_where_it_refuses_a_geforce() {
    let card = Some("does not work with NVIDIA GeForce RTX 3090");
    under_compat(
        node("geforce", "550.163.01"),
        575,
        "no GPU: CUDA error 804",
        card,
    );
    under_compat(node("geforce", "575.57.08"), 575, RUNS, None);
    under_compat(node("geforce", "580.65.06"), 595, RUNS, None);
    let beside_a_display_card = node("a100", "550.163.01").node("0:a100 1:geforce", "gpu:1");
    under_compat(beside_a_display_card, 575, RUNS, None);
}

#[test]
fn a_gpu_needs_code_of_its_own_or_ptx() {
    let cluster = start!(node("v100", "580.65.06"));
    cluster.admin("lookalike torch /opt/new 2.11.0 13.0 'sm_75 sm_80'; lookalike program /opt/a 8 sm_80 compute_80; lookalike program /opt/b 8 sm_80 sm_70");
    cluster
        .job(&importing("/opt/new", "torch"))
        .told(&["error[arch-unsupported]"])
        .says("compute capability 7.0");
    cluster
        .job("srun --gres=gpu:1 /opt/a")
        .told(&["error[arch-unsupported]"])
        .says("it has sm_80 compute_80");
    cluster.assert_quiet(&cluster.job("srun --gres=gpu:1 /opt/b"));
    cluster
        .try_on("gpu01", "as-user researcher gpu-preflight check -- /opt/a")
        .says("error[arch-unsupported]");
}

#[test]
fn ptx_helps_only_up_to_the_version_that_the_driver_compiles() {
    let cluster = start!(node("a100", "550.163.01"));
    cluster.admin("lookalike libraries /opt/cuda libcudart.so.12");
    let job = |program: &str| {
        cluster.admin(&format!("lookalike program /opt/program {program}"));
        cluster.job("srun --gres=gpu:1 /opt/program")
    };
    for too_new in [
        "8.5 sm_70 compute_70",
        "8.5 compute_70 /opt/cuda/libcudart.so.12",
        "8.5 empty_80 compute_70",
    ] {
        let job = job(too_new);
        job.told(&["error[arch-unsupported]"])
            .says("has only PTX 8.5 for")
            .says("driver 555 or newer");
    }
    // The older PTX is for another GPU.
    job("8.8 compute_70 compute_90:8.0").told(&["error[arch-unsupported]"]);
    for compiled in [
        "8.4 sm_70 compute_70",
        "8.8 compute_80 compute_70:8.0",
        "8.8 compute_70 compute_70:8.4",
    ] {
        job(compiled).told(&["warning[arch-jit]"]);
    }
    for healthy in ["8.8 sm_80 compute_80", "8.8 empty_52"] {
        cluster.assert_quiet(&job(healthy));
    }
}

#[test]
fn a_static_runtime_has_its_floor_without_any_ptx() {
    let cluster = start!(node("a100", "550.163.01"));
    cluster.admin(
        "lookalike program /opt/new 9.0 sm_80; lookalike program /opt/new-query 9.0; lookalike program /opt/fit 8.8 sm_80
         lookalike libraries /opt/cuda libother.so; lookalike program /opt/no-runtime 9.0 sm_80 compute_80 /opt/cuda/libother.so",
    );
    for program in ["/opt/new", "/opt/new-query"] {
        let job = cluster.job(&format!("srun --gres=gpu:1 {program}"));
        job.told(&["error[driver-too-old]"])
            .says("the program needs CUDA 13, and driver 550.163.01 stops at 12.4");
    }
    for healthy in ["/opt/fit", "/opt/no-runtime"] {
        cluster.assert_quiet(&cluster.job(&format!("srun --gres=gpu:1 {healthy}")));
    }
}

#[test]
fn amd_graphics_beside_nvidia_gpus_turn_no_check_off() {
    let cluster = start!(node("a100", "550.163.01").impatient());
    cluster.admin(
        "lookalike torch /opt/new 2.11.0 13.0 sm_80; lookalike torch /opt/fit 2.8.0 12.8 sm_80",
    );
    for sign in [
        "mkdir /sys/module/amdgpu",
        "rmdir /sys/module/amdgpu; mknod /dev/kfd c 509 0",
    ] {
        cluster.on("gpu01", sign);
        cluster
            .job(&importing("/opt/new", "torch"))
            .told(&["error[driver-too-old]"]);
        let healthy = cluster.job(&importing("/opt/fit", "torch"));
        cluster.assert_quiet(&healthy);
        assert_eq!(codes(&cluster.records(&healthy)), ["ok"]);
    }
    let watched = cluster.batch(
        "--gres=gpu:1",
        &format!("/opt/new/bin/python -c \"import torch; {UNTIL_TOLD}\""),
    );
    watched.told(&["error[driver-too-old]"]);
    let outside = "as-user researcher gpu-preflight check -- /opt/new/bin/python";
    cluster
        .try_on("gpu01", outside)
        .says("error[driver-too-old]");
}

#[test]
fn on_a_node_with_both_vendors_only_the_job_on_nvidia_is_judged() {
    let site = Site::new()
        .node("0:a100 0:mi210", "gpu:a100:1,gpu:mi210:1")
        .gres("Name=gpu Type=a100 File=/dev/nvidia0\nName=gpu Type=mi210 File=/dev/dri/renderD128");
    // Without a cgroup, the job on the AMD card can reach the NVIDIA one too.
    let cluster = start!(site.unconfined());
    cluster.admin("lookalike torch /opt/cpu 2.4.0 cpu");
    let job = |model: &str| {
        cluster.job(&importing("/opt/cpu", "torch").replace("gpu:1", &format!("gpu:{model}:1")))
    };
    job("a100").says("warning[framework-cpu-only]");
    let on_amd = job("mi210");
    cluster.assert_quiet(&on_amd);
    let records = cluster.records(&on_amd);
    assert_eq!(
        records
            .iter()
            .map(|record| &record["verdict"])
            .collect::<Vec<_>>(),
        ["unknown"]
    );
}

#[test]
fn tensorflow_on_an_old_driver_or_a_new_gpu() {
    for (model, driver, finding) in [
        ("a100", "515.43.04", "error[driver-too-old]"),
        ("h100", "580.65.06", "warning[arch-jit]"),
    ] {
        let cluster = start!(node(model, driver));
        cluster.admin(&format!("lookalike tensorflow /opt/tf 2.15.1 12.2 'sm_70 compute_80'; lookalike libraries /opt/cuda {CUDA_12} libcudnn.so.8"));
        cluster
            .job(&format!(
                "LD_LIBRARY_PATH=/opt/cuda {}",
                importing("/opt/tf", "tensorflow")
            ))
            .told(&[finding]);
    }
}

#[test]
fn missing_libraries_are_named_and_the_environments_own_are_added() {
    let cluster = start!(Site::new());
    cluster.admin(&format!(
        "lookalike tensorflow /opt/tf 2.16.1 12.3; lookalike libraries /opt/tf/{SITE}/nvidia/all/lib {CUDA_12}
         lookalike libraries /opt/tf/{SITE}/nvidia/cudnn/lib libcudnn.so.8
         lookalike tensorflow /opt/old 1.15.5 10.0; lookalike libraries /opt/cuda libcudart.so.10.1 libcudnn.so.7
         lookalike stub /opt/stubs; ln -s libcuda.so /opt/stubs/libcuda.so.1"
    ));
    cluster.admin("printf 'import tensorflow, os\nprint(os.environ[\"LD_LIBRARY_PATH\"].count(\":\"))' >/opt/train.py");
    cluster
        .job("srun --gres=gpu:1 /opt/tf/bin/python /opt/train.py")
        .printed(&["1"])
        .told(&["fixed[library-missing]"]);
    let both = cluster
        .job("LD_LIBRARY_PATH=/opt/stubs srun --gres=gpu:1 /opt/tf/bin/python /opt/train.py");
    both.printed(&["1"])
        .told(&["fixed[libcuda-stub]", "fixed[library-missing]"]);
    let undone =
        cluster.job("srun --gres=gpu:1 env LD_LIBRARY_PATH=/opt /opt/tf/bin/python /opt/train.py");
    undone.told(&["error[library-missing]"]);

    let load = module(&cluster, "cuda/10.1", "LD_LIBRARY_PATH", "/opt/cuda");
    let job = cluster.job(&format!("{load} {}", importing("/opt/old", "tensorflow")));
    job.told(&["error[library-missing]"])
        .says("cannot load libcudart.so.10.0, libcublas.so.10.0");
    job.says("/opt/cuda/libcudart.so.10.1, which is another version");
}

#[test]
fn an_older_library_is_blamed_only_if_it_lacks_something() {
    let cluster = start!(Site::new());
    cluster.admin(&format!(
        "lookalike torch /opt/torch 2.5.1 12.4 sm_80; lookalike libraries /opt/old libnvJitLink.so.12 libcudart.so.12
         cp -r /opt/torch/{SITE}/nvidia/nvjitlink/lib /opt/same"
    ));
    let job = |folder: &str, option: &str| {
        cluster.job(&format!(
            "LD_LIBRARY_PATH={folder} srun --gres=gpu:1 {option} /opt/torch/bin/python -c 'import torch'"
        ))
    };
    job("/opt/old", "--gpu-preflight=warn")
        .told(&["warning[library-shadowed]"])
        .says("undefined symbol");
    job("/opt/old", "")
        .succeeded()
        .told(&["fixed[library-shadowed]"])
        .says("it lacks __nvJitLinkAddData_12_4");
    cluster.assert_quiet(&job("/opt/same", ""));
}

#[test]
fn a_cpu_build_is_blamed_only_where_nothing_else_can_use_the_gpu() {
    let cluster = start!(Site::new());
    cluster.admin(
        "lookalike torch /opt/both 2.8.0 12.8 sm_80; lookalike tensorflow /opt/both 2.18.0 cpu
         lookalike torch /opt/gpu 2.8.0 12.8 sm_80; lookalike tensorflow /opt/gpu 2.16.1 12.3
         lookalike torch /usr/local 2.8.0 12.8 sm_80; rm /usr/local/pyvenv.cfg; cd /usr/local/lib/python3.*
         mkdir -p dist-packages; mv site-packages/* dist-packages",
    );
    for healthy in [
        importing("/opt/both", "tensorflow"),
        importing("/opt/both", "tensorflow, torch"),
        importing("/opt/gpu", "tensorflow, torch"),
    ] {
        cluster.assert_quiet(&cluster.job(&healthy));
    }
    let system = "srun --gres=gpu:1 /usr/bin/python3 -c 'import torch'";
    cluster.assert_quiet(&cluster.job(system));
    let job = cluster.job(&format!("lookalike torch ~/.local 2.4.0 cpu; {system}"));
    job.told(&["warning[framework-cpu-only]"])
        .says("/home/researcher/.local/lib/")
        .says("which hides /usr/local/lib/");
    cluster.assert_quiet(&cluster.job(&format!("PYTHONNOUSERSITE=1 {system}")));
    let listed = cluster.batch(
        "--gres=gpu:1",
        ". /opt/both/bin/activate; gpu-preflight check",
    );
    listed
        .succeeded()
        .says("torch 2.8.0, built for CUDA 12.8 with sm_80")
        .says("tensorflow 2.18.0, a CPU build");
}

#[test]
fn apptainer_without_nv_is_told_and_repaired_only_where_the_site_asks() {
    let cluster = start!(Site::new().file("/etc/apptainer/apptainer.conf", "always use nv = no"));
    cluster.admin("cp /usr/bin/printenv /usr/bin/apptainer");
    let job =
        |words: &str| cluster.job(&format!("srun --gres=gpu:1 {words} image.sif APPTAINER_NV"));
    job("apptainer exec")
        .told(&["warning[container-no-gpu]"])
        .printed(&[]);
    for healthy in [
        "apptainer exec --nv",
        "env APPTAINER_NV=true apptainer run",
        "apptainer pull",
    ] {
        job(healthy).told(&[]);
    }
    cluster.admin(
        "mkdir /etc/gpu-preflight; echo findings.container-no-gpu.repair = true >/etc/gpu-preflight/config.toml",
    );
    job("apptainer exec")
        .told(&["fixed[container-no-gpu]"])
        .printed(&["1"]);
    job("apptainer exec --no-nv")
        .told(&["warning[container-no-gpu]"])
        .printed(&[]);
    cluster.admin("echo always use nv = yes >/etc/apptainer/apptainer.conf");
    job("apptainer exec").told(&[]);
}

#[test]
fn the_hosts_python_is_not_judged_for_a_step_that_will_change_its_root() {
    let cluster = start!(Site::new());
    cluster.admin("lookalike torch /opt/cpu 2.4.0 cpu");
    cluster
        .job(&importing("/opt/cpu", "torch"))
        .told(&["warning[framework-cpu-only]"]);
    cluster.assert_quiet(&cluster.job(&format!(
        "PYXIS_CONTAINER_IMAGE=image {}",
        importing("/opt/cpu", "torch")
    )));
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_the_program_still_runs() {
    let cluster = start!(Site::new());
    cluster.admin(
        "lookalike torch /opt/torch 2.8.0 12.8 sm_80; mkdir /opt/{cut,fifo,loop,hung}
         head -c 100 /opt/lab/driver/libcuda.so.1 >/opt/cut/libcuda.so.1
         mkfifo /opt/fifo/libcuda.so.1; ln -s libcuda.so.1 /opt/loop/libcuda.so.1",
    );
    for folder in ["/opt/cut", "/opt/fifo", "/opt/loop"] {
        let job = cluster.job(&format!(
            "srun --gres=gpu:1 env LD_LIBRARY_PATH={folder} /opt/torch/bin/python -c 'import torch'"
        ));
        cluster.assert_quiet(&job);
        let records = cluster.records(&job);
        assert_eq!(codes(&records), ["unknown check-incomplete"]);
        assert!(
            records[0]
                .to_string()
                .contains(&format!("{folder}/libcuda.so.1")),
            "{records:?}"
        );
    }

    // A FUSE mount whose server never answers. This Python is /bin/true, so only the check looks
    // there.
    cluster.on(
        "gpu01",
        "mknod /dev/fuse c 10 229; exec 9<>/dev/fuse
         mount --internal-only -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0,allow_other hung /opt/hung
         sleep 600 </dev/null >/dev/null 2>&1 &",
    );
    cluster.admin("echo import torch >/opt/train.py");
    cluster.admin("cp /usr/bin/true /opt/python3.11");
    for (prefix, program) in [
        ("", "/opt/python3.11"),
        ("gpu-preflight run --", "gpu-preflight"),
    ] {
        let job = cluster.job(&format!(
            "PYTHONPATH=/opt/hung srun --gres=gpu:1 {prefix} /opt/python3.11 /opt/train.py"
        ));
        cluster.assert_quiet(&job);
        let records = serde_json::to_string(&cluster.records(&job)).unwrap();
        assert!(
            records.contains(&format!("reading {program} and its libraries timed out")),
            "{records}"
        );
    }
}
