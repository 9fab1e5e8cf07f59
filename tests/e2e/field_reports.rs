//! Kinds of failure that people have reported in public. Each is told its cause, and with the
//! advice followed it runs in silence.

use crate::{
    failures::advised,
    harness::{Cluster, Job, Site, mpi},
    real_software::real,
};

/// Runs `script`, which must be told `code`, and gives the command in the advice.
#[track_caller]
fn advice_for(cluster: &Cluster, options: &str, script: &str, code: &str) -> String {
    let job = cluster.batch(options, script);
    job.told(&[&format!("error[{code}]")]);
    advised(&job).to_owned()
}

#[track_caller]
fn assert_runs(cluster: &Cluster, options: &str, script: &str) {
    cluster.assert_quiet(&cluster.batch(options, script));
}

/// https://github.com/BLAST-WarpX/warpx/pull/3601
#[test]
fn an_srun_that_asks_for_more_than_its_job_has_is_given_a_line_that_fits() {
    let cluster = start!(Site::two_nodes().slurm("SelectTypeParameters=CR_CPU_Memory"));
    let job = "-N1 -n4 -c2 --mem=100M --gres=gpu:1";
    for line in ["-n4 -c8", "-n 16"] {
        let advice = advice_for(&cluster, job, &format!("srun {line} true"), "step-refused");
        assert_runs(&cluster, job, &format!("srun {line} {advice} true"));
    }
    for line in ["--gres=gpu:2", "-N2", "--mem=500M"] {
        let script = format!("srun -n2 true\nsrun {line} true");
        let advice = advice_for(&cluster, job, &script, "step-refused");
        let larger: Vec<&str> = job
            .split(' ')
            .filter(|word| !advice.starts_with("--gres") || !word.starts_with("--gres"))
            .collect();
        assert_runs(&cluster, &format!("{} {advice}", larger.join(" ")), &script);
    }
    // Only a shell can tell this count.
    cluster.batch(job, "srun -n $(echo 16) true").told(&[]);
}

/// https://github.com/ComputationalRadiationPhysics/picongpu/pull/4215 and
/// https://github.com/ishandhanani/srt-slurm/pull/125
#[test]
fn options_that_contradict_the_jobs_own_are_named() {
    let cluster = start!(Site::new().release("24.11"));
    let job = "-n2 -c4 --gpus-per-task=1";
    let advice = advice_for(
        &cluster,
        job,
        "srun --ntasks-per-gpu=1 true",
        "step-refused",
    );
    assert_eq!(advice, "--ntasks-per-gpu");
    assert_runs(&cluster, job, "srun true");

    let script = |cure: &str| format!("export SLURM_CPUS_PER_TASK=2\n{cure}\nsrun true");
    let advice = advice_for(&cluster, job, &script(""), "step-refused");
    assert_runs(&cluster, job, &script(&advice));
}

/// https://github.com/geoschem/GCHP/issues/129 and
/// https://github.com/ArjunaCluster/ArjunaUsers/issues/172
#[test]
fn an_mpi_type_that_the_node_cannot_load_is_named() {
    let cluster = start!(Site::new().own_release());
    let by_srun = |option: &str| format!("srun {option} hello-openmpi");
    let advice = advice_for(
        &cluster,
        "-n2",
        &by_srun("--mpi=pmix_v1"),
        "mpi-type-missing",
    );
    assert_runs(&cluster, "-n2", &by_srun(&advice));

    let logged = format!("({}) >>log 2>>log", by_srun("--mpi=pmix"));
    for damage in ["pmix2/lib/libpmix.so", "slurm-wlm/mpi_pmix*"] {
        cluster.admin(&format!("rm /usr/lib/*/{damage}"));
        let advice = advice_for(&cluster, "-n2", &logged, "mpi-type-missing");
        assert_runs(&cluster, "-n2", &format!("{advice} hello-openmpi"));
    }
}

/// https://github.com/glotzerlab/software/issues/120
#[test]
fn a_setting_that_ties_mpi_to_what_is_not_there_is_named() {
    const CODE: &str = "mpi-transport-missing";
    let cluster =
        start!(Site::two_nodes().file("/opt/module.sh", "export OMPI_MCA_btl=self,absent"));
    for (setting, program) in [
        (
            "export OMPI_MCA_btl=self,absent",
            "srun --mpi=pmix hello-openmpi",
        ),
        (". /opt/module.sh", "srun --mpi=pmix hello-openmpi"),
        (
            "export UCX_NET_DEVICES=mlx5_7:1",
            "srun --mpi=pmi2 hello-mpich",
        ),
    ] {
        let advice = advice_for(&cluster, "-N2", &format!("{setting}\n{program}"), CODE);
        assert_runs(&cluster, "-N2", &format!("{setting}\n{advice}\n{program}"));
    }
    // mpirun opens this one itself. It often garbles a rank's message, and then no cause is told.
    let advice = advice_for(
        &cluster,
        "-n1",
        "mpirun --mca plm absent hello-openmpi",
        CODE,
    );
    assert_eq!(advice, "--mca plm");
    assert_runs(&cluster, "-n2", "mpirun --mca btl ^absent hello-openmpi");
}

/// https://github.com/pyiron/pyiron_atomistics/issues/1477 has these words.
#[test]
#[ignore = "downloads Intel MPI"]
fn a_provider_for_rdma_on_a_node_without_any_is_named() {
    let intel = mpi::installed("intel-2021.10");
    let cluster = start!(Site::new());
    let script = |cure: &str| {
        format!(
            ". {intel}/module\nexport FI_PROVIDER=verbs\n{cure}\n{intel}/bin/mpiexec.hydra -n 2 {intel}/hello"
        )
    };
    let advice = advice_for(&cluster, "-n2", &script(""), "mpi-transport-missing");
    assert_runs(&cluster, "-n2", &script(&advice));
}

/// https://github.com/NOAA-EMC/rrfs-workflow/pull/693, under an MPI that prints the address.
#[test]
fn a_stack_that_overflows_is_told_from_a_wild_pointer() {
    let source = "#include <mpi.h>
        int main(int count, char **words) {
            MPI_Init(0, 0);
            volatile char field[count > 1 ? 1 : 30 << 20];
            *(count > 1 ? (volatile char *)24 : field) = 1;
            return MPI_Finalize();
        }";
    let cluster = start!(Site::new().file("/opt/model.c", source));
    cluster.admin("mpicc.mpich /opt/model.c -o /opt/model");
    let program = "srun --mpi=pmi2 /opt/model";
    let advice = advice_for(&cluster, "-n1", program, "stack-low");
    assert_runs(&cluster, "-n1", &format!("{advice}\n{program}"));
    let wild = cluster.batch("-n1", &format!("{program} wild"));
    wild.says("Segmentation fault").told(&[]);
}

/// https://github.com/ai-dynamo/nixl/pull/2007
#[test]
fn a_program_that_reads_uuids_as_numbers_is_given_numbers() {
    let cluster = start!(Site::new());
    let script = |cure: &str| {
        format!(
            "export CUDA_VISIBLE_DEVICES=GPU-00c0ffee-0000-4000-8000-000000000000\n{cure}
             python3 -c 'import os; int(os.environ[\"CUDA_VISIBLE_DEVICES\"])' && which-gpu"
        )
    };
    let advice = advice_for(&cluster, "--gres=gpu:1", &script(""), "mask-not-numbers");
    assert_runs(&cluster, "--gres=gpu:1", &script(&advice));
}

/// https://github.com/McIntosh-Lab/tvb-ukbb/issues/164 and
/// https://github.com/warpem/warp/issues/495
#[test]
fn a_programs_own_complaints_do_not_hide_cudas_error() {
    let program = "#!/usr/bin/python3\nimport sys\nsys.exit('\\n'.join(sys.argv[1:]))";
    let cluster = start!(Site::new().file("/opt/say", program));
    let no_kernel =
        "'parallel_for failed: no kernel image is available for execution on the device'";
    let job = |script: &str| cluster.batch("--gres=gpu:1", script);
    job(&format!("/opt/say {no_kernel} 'load(): Exception thrown'"))
        .told(&["error[arch-unsupported]"]);
    job(&format!(
        "/opt/say {no_kernel} 'using the CPU' 'fatal: no input'"
    ))
    .told(&[]);

    cluster.inject("* compute-mode 3");
    let busy =
        "/opt/say '  what():  CUDA error: CUDA-capable device(s) is/are busy or unavailable'";
    job(&format!("{busy}\necho end"))
        .succeeded()
        .told(&["error[gpu-exclusive]"]);
    cluster.user(&format!("{busy} 2>old"));
    assert_runs(&cluster, "--gres=gpu:1", "which-gpu\ncat old >&2");
}

/// https://github.com/nanoporetech/dorado/issues/1469
#[test]
fn a_basecaller_in_a_container_without_the_driver_is_told() {
    let runtime = "#!/usr/bin/python3\nimport sys\n\
        sys.exit(0 if '--nv' in sys.argv else '  what():  Invalid device ids')";
    let cluster = start!(Site::new().file("/opt/runtime.py", runtime));
    cluster.admin(
        "cc -x c - -o /usr/bin/singularity <<<'int execv(); int main(int n, char **w) { execv(\"/opt/runtime.py\", w); }'
         mkdir -p /etc/singularity; echo always use nv = no >/etc/singularity/singularity.conf",
    );
    let script = |option: &str| format!("singularity run {option} image.sif dorado basecaller");
    cluster
        .batch("--gres=gpu:1", &script(""))
        .told(&["warning[container-no-gpu]"])
        .says("--nv");
    assert_runs(&cluster, "--gres=gpu:1", &script("--nv"));
}

#[test]
fn a_script_that_needs_a_launcher_is_told_only_where_it_has_none() {
    let script = "import os\nos.environ['LOCAL_RANK']";
    let cluster = start!(Site::new().file("/opt/train.py", script));
    for start in ["python3", "srun python3"] {
        let script = format!("{start} /opt/train.py");
        let advice = advice_for(&cluster, "--gres=gpu:2", &script, "launcher-missing");
        assert_eq!(advice, "torchrun --standalone --nproc-per-node=2");
    }
    assert_runs(
        &cluster,
        "--gres=gpu:2",
        "LOCAL_RANK=0 python3 /opt/train.py",
    );
}

#[test]
#[ignore = "needs real torch, from tests/real/fetch"]
fn the_line_that_a_script_without_a_launcher_is_given_works_with_real_torch() {
    let script = "import os, sys, torch.distributed as group
own = dict(rank=int(os.environ['SLURM_PROCID']), world_size=2) if sys.argv[1:] else {}
group.init_process_group('gloo', **own)
group.barrier()";
    let cluster = start!(Site::two_nodes().file("/opt/train.py", script));
    let path = format!("PATH={}/bin:$PATH", real("torch-cpu"));
    for job in ["-N1", "-N2"] {
        let script = |start: &str| format!("{path}\n{start} /opt/train.py");
        let advice = advice_for(&cluster, job, &script("srun python"), "launcher-missing");
        assert_runs(&cluster, job, &script(&advice));
    }
    let script = |cure: &str| format!("{path}\n{cure}\nsrun python /opt/train.py own");
    let advice = advice_for(&cluster, "-N2", &script(""), "launcher-missing");
    assert_runs(&cluster, "-N2", &script(&advice));
}

#[test]
fn a_program_that_finds_no_compiler_is_told_unless_the_job_has_one() {
    let program = "import os, subprocess
subprocess.run([os.environ.get('CUDA_HOME', '/usr/local/cuda') + '/bin/nvcc'])";
    let site = Site::new().file("/opt/build.py", program);
    let cluster = start!(site.file("/opt/cuda/bin/nvcc", "#!/bin/sh\n"));
    let job = "--gres=gpu:1";
    let name = advice_for(&cluster, job, "python3 /opt/build.py", "toolkit-missing");
    assert_runs(
        &cluster,
        job,
        &format!("{name}=/opt/cuda python3 /opt/build.py"),
    );
    let looks_elsewhere = cluster.batch(job, "PATH=/opt/cuda/bin:$PATH python3 /opt/build.py");
    looks_elsewhere.says("FileNotFoundError").told(&[]);
}

/// https://github.com/goodfire-ai/spd/pull/955
#[test]
fn counts_of_cpus_and_tasks_from_the_submitting_job_are_named() {
    const CODE: &str = "slurm-variable-inherited";
    let cluster = start!(Site::new().release("24.11"));
    let of_cpus = "--export=ALL,SLURM_CPUS_PER_TASK=2,SLURM_TRES_PER_TASK=cpu=2";
    let of_tasks = "--export=ALL,SLURM_NTASKS=2,SLURM_NPROCS=2 -c4";
    for job in [&format!("{of_cpus} --gpus=1 --cpus-per-gpu=4"), of_tasks] {
        let advice = advice_for(&cluster, job, "srun true", CODE);
        assert_runs(&cluster, job, &format!("{advice}\nsrun true"));
    }
    assert_runs(&cluster, &format!("{of_cpus} -n4 -c2"), "srun true");
    advice_for(&cluster, of_tasks, "srun -n16 true", "step-refused");
}

/// Submits `script` from a shell with that `ulimit`.
fn batch_under(cluster: &Cluster, limit: &str, script: &str) -> Job {
    let sbatch = format!("#!/bin/bash\nulimit {limit}\nexec /usr/bin/sbatch \"$@\"");
    cluster.admin(&format!(
        "cat >/opt/lab/bin/sbatch <<'END'\n{sbatch}\nEND\nchmod 755 /opt/lab/bin/sbatch"
    ));
    cluster.batch("-n1", script)
}

/// https://github.com/goodfire-ai/spd/pull/957
#[test]
fn a_low_limit_of_the_login_shell_is_named_also_behind_nccls_own_error() {
    let sockets = "import socket, sys
try:
    held = [socket.socket() for _ in range(300)]
except OSError as error:
    print(sys.argv[1], error.strerror, file=sys.stderr)
    raise RuntimeError('NCCL error: unhandled system error') from None";
    let threads = "import threading, time
threading.stack_size(1 << 16)
for _ in range(1100):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()";
    let site = Site::new().file("/opt/sockets.py", sockets);
    let cluster = start!(site.file("/opt/threads.py", threads));
    let of_nccl = "srun python3 /opt/sockets.py 'NCCL WARN Accept failed:'";
    for (limit, program) in [
        ("-Sn 256", of_nccl),
        ("-Su 1000", "python3 /opt/threads.py"),
    ] {
        let job = batch_under(&cluster, limit, program);
        job.told(&["error[ulimit-low]"]);
        let cured = format!("{}\n{program}", advised(&job));
        cluster.assert_quiet(&batch_under(&cluster, limit, &cured));
    }
    for (limit, script) in [
        ("-Sn 256", "python3 /opt/sockets.py 'cache: not used:'"),
        ("-Sn 256", &format!("ulimit -n 100\n{of_nccl}")),
        (
            "-Sn 256",
            &format!("printf 'ulimit -%s 100' n >env.sh; . ./env.sh\n{of_nccl}"),
        ),
        (
            "-Sn 5000",
            "python3 -c 'held = [open(\"/dev/null\") for _ in range(6000)]'",
        ),
    ] {
        let job = batch_under(&cluster, limit, script);
        job.says("Too many open files").told(&[]);
    }
}

/// https://github.com/Zuricho/ParallelFold/issues/39
#[test]
fn xla_without_ptxas_is_told_unless_the_job_has_one() {
    let program = "import shutil, sys
if sys.argv[1:] or not shutil.which('ptxas'):
    sys.exit(\"ptxas returned an error during compilation of ptx to sass: 'Failed to launch ptxas'\")";
    let site = Site::new().file("/opt/fold.py", program);
    let cluster = start!(site.file("/opt/cuda/bin/ptxas", "#!/bin/sh\n"));
    let job = "--gres=gpu:1";
    let name = advice_for(&cluster, job, "python3 /opt/fold.py", "toolkit-missing");
    let cured = format!("{name}=/opt/cuda/bin:${name} python3 /opt/fold.py");
    assert_runs(&cluster, job, &cured);
    let fails_anyway = cluster.batch(job, &format!("{cured} anyway"));
    fails_anyway.says("Failed to launch").told(&[]);
}

/// https://github.com/open-mpi/ompi/issues/8017 and https://github.com/riga/law/issues/184
#[test]
fn a_tmpdir_that_mpi_or_a_socket_cannot_use_is_named() {
    const MPIRUN: &str = "mpirun --bind-to none -n 1 hello-openmpi";
    const LISTEN: &str = "python3 -c 'import multiprocessing.connection as it; it.Listener()'";
    // A mount namespace in which the node's /scratch is hidden stands for the image.
    let runtime = "#!/bin/bash\nshift 2
        exec unshare -cm --keep-caps sh -c 'mount -t tmpfs -o ro none /scratch && exec \"$@\"' sh \"$@\"";
    let cluster = start!(Site::new().file("/opt/runtime", runtime));
    let long = format!("/scratch/{}", "x".repeat(80));
    cluster.admin(&format!(
        "mkdir -p {long} /scratch/7; chmod 1777 /scratch/*
         cc -x c - -o /usr/bin/singularity <<<'int execv(); int main(int n, char **w) {{ execv(\"/opt/runtime\", w); }}'"
    ));
    let contained = format!("singularity exec image.sif {MPIRUN}");
    for (folder, program) in [
        ("/scratch/8", MPIRUN),
        ("/scratch/7", &contained),
        (&long, LISTEN),
    ] {
        let script = |cure: &str| format!("export TMPDIR={folder}\n{cure}\n{program}");
        let advice = advice_for(&cluster, "-n1", &script(""), "tmpdir-unusable");
        assert_runs(&cluster, "-n1", &script(&advice));
    }
    assert_runs(
        &cluster,
        "-n1",
        &format!("export TMPDIR=/scratch/7\n{MPIRUN}"),
    );
    for (script, error) in [
        (
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"x\" * 200)'",
            "too long",
        ),
        (
            &format!("OMPI_MCA_orte_tmpdir_base=/scratch/8 {MPIRUN}"),
            "Permission denied",
        ),
    ] {
        let job = cluster.batch("-n1", &format!("export TMPDIR=/scratch/7\n{script}"));
        job.says(error).told(&[]);
    }
}

/// https://github.com/rapidsai/dask-cuda/issues/1381
///
/// The cluster has no cpusets. So the setting is added once slurmd has read its files, and the
/// program draws the kernel's refusal by naming a CPU that the machine lacks.
#[test]
fn pinning_to_cpus_of_other_jobs_is_told_only_where_slurm_confines_them() {
    let program = "import os, sys
has_node = os.environ['SLURM_CPUS_ON_NODE'] == '32' and not sys.argv[1:]
os.sched_setaffinity(0, os.sched_getaffinity(0) if has_node else [8000])";
    let site = Site::new().file("/opt/pin.py", program);
    let cluster = start!(site.file("/opt/typo.py", "import os\nos.sched_setaffinity(0, cores)"));
    let script = "python3 /opt/pin.py";
    cluster.batch("-c2", script).says("Errno 22").told(&[]);

    cluster.admin("echo ConstrainCores=yes >>/etc/slurm/cgroup.conf");
    advice_for(
        &cluster,
        "-c2",
        "taskset -c 8000 true",
        "cpus-not-allocated",
    );
    let advice = advice_for(&cluster, "-c2", script, "cpus-not-allocated");
    assert_runs(&cluster, &format!("-c2 {advice}"), script);
    cluster
        .batch(&advice, &format!("{script} anyway"))
        .says("Errno 22")
        .told(&[]);
    cluster
        .batch("-c2", "python3 /opt/typo.py")
        .says("NameError")
        .told(&[]);
}

/// https://github.com/EleutherAI/gpt-neox/pull/1069 and
/// https://github.com/NVIDIA/physicsnemo/issues/819
#[test]
fn a_variable_that_slurm_did_not_set_is_traced_to_its_option() {
    const CODE: &str = "slurm-variable-unset";
    let cluster = start!(Site::new());
    let read = |name: &str| format!("python3 -c 'import os; os.environ[\"SLURM_{name}\"]'");
    for script in [
        read("NTASKS"),
        read("NTASKS_PER_NODE"),
        read("GPUS_PER_NODE"),
        format!("srun {}", read("CPUS_PER_TASK")),
        "set -u\necho $SLURM_CPUS_PER_TASK".to_owned(),
    ] {
        let advice = advice_for(&cluster, "-N1", &script, CODE);
        assert_runs(&cluster, &advice, &script);
    }
    let script = read("LAUNCH_NODE_IPADDR");
    let advice = advice_for(&cluster, "-N1", &script, CODE);
    assert_runs(&cluster, "-N1", &format!("{advice} {script}"));

    for script in [
        read("MISSPELT"),
        format!("env -u SLURM_NTASKS {}", read("NTASKS")),
    ] {
        cluster.batch("-n1", &script).says("KeyError").told(&[]);
    }
}

/// https://github.com/CosmoStat/shapepipe/issues/744
#[test]
fn mpi_that_is_typed_into_a_terminal_of_several_tasks_starts_alone() {
    let cluster = start!(Site::new());
    for kind in ["none", "pmix"] {
        let job = cluster.job(&format!(
            "echo 'hello-openmpi >printed; exit' |
               script --quiet --command 'srun -n4 --mpi={kind} --pty bash -i' /dev/null >&2
             cat printed"
        ));
        job.printed(&["rank 0 of 1"]);
    }
    // Here every task runs the program, so they are ranks of one job.
    let launch = "srun -n2 --mpi=pmix --pty bash -c \"hello-openmpi >>ranks\"";
    let job = cluster.job(&format!(
        "script --quiet --command '{launch}' /dev/null >&2; cat ranks"
    ));
    job.printed(&mpi::RANKS);
}

/// https://github.com/aws/aws-parallelcluster/issues/3980 and
/// https://github.com/access-ci-org/Jetstream_Cluster/issues/18
#[test]
fn a_module_that_brings_another_mpirun_or_cannot_be_loaded_is_told() {
    let cluster = start!(Site::two_nodes());
    cluster.admin(
        r#"for mpi in mpich openmpi; do
             mkdir -p /opt/$mpi /opt/modules; ln -s /usr/bin/mpirun.$mpi /opt/$mpi/mpirun
             echo "prepend_path('PATH', '/opt/$mpi')" >/opt/modules/$mpi.lua
           done
           ln -s /usr/bin/hydra_pmi_proxy /opt/mpich"#,
    );
    let script = |mpi: &str| {
        format!(
            ". /usr/share/lmod/lmod/init/sh; module use /opt/modules; module load {mpi}; mpirun hello-openmpi"
        )
    };
    let foreign = cluster.batch("-N2", &script("mpich"));
    foreign.told(&["error[mpi-launcher-mismatch]"]);
    assert_runs(&cluster, "-N2", &script("openmpi"));

    let stale = r#"module() { eval "$(/opt/lmod/8.1/libexec/lmod bash "$@")"; }"#;
    let script =
        |cure: &str| format!("{stale}\n{cure}\nmodule use /opt/modules; module load mpich\nsolver");
    cluster.admin("ln -s /bin/true /opt/mpich/solver");
    let advice = advice_for(&cluster, "-n1", &script(""), "module-unavailable");
    assert_runs(&cluster, "-n1", &script(&advice));
}

/// https://github.com/jax-ml/jax/issues/28194
#[test]
fn a_task_that_picks_by_its_rank_and_finds_no_gpu_is_told() {
    let cluster = start!(Site::new().with_training());
    let finds_none = r#"python3 -c "raise RuntimeError(\"Unable to initialize backend 'cuda'\")""#;
    let script = |users: u32| {
        format!(
            "cat >task <<'END'\n((SLURM_LOCALID >= {users})) || python3 /opt/train.py 4\n\
             ((SLURM_LOCALID == 0)) || {finds_none}\nEND\nsrun bash task"
        )
    };
    let bound = "-n2 --gpus-per-task=1";
    cluster
        .batch(bound, &script(1))
        .told(&["error[gpu-ordinal]"]);
    cluster
        .batch("-n2 --gres=gpu:1", &script(1))
        .told(&["error[ranks-exceed-gpus]"]);
    // Each has had its GPU, so its rank is not what it lacks.
    cluster
        .batch(bound, &script(2))
        .told(&["note[cause-unknown]"]);
}

/// https://github.com/ENCODE-DCC/hic-pipeline/issues/178
#[test]
fn a_program_that_misses_its_gpu_is_told_to_ask_for_one_and_one_that_only_mentions_it_is_not() {
    let cluster = start!(Site::new());
    let dies = "which-gpu >/dev/null 2>&1 || { printf 'GPU/CUDA Installation Not Detected\\nExiting\\n' >&2; exit 1; }";
    let job = cluster.batch("", dies);
    job.told(&["warning[gpu-not-requested]"]);
    assert_runs(&cluster, "--gres=gpu:1", dies);
    for own_reason in [
        "echo 'GPU not available, using the CPU' >&2; exit 1",
        "echo 'configure: error: CUDA not found' >&2; exit 1",
    ] {
        cluster.batch("", own_reason).told(&[]);
    }
}

/// https://github.com/E3SM-Project/E3SM/issues/4834 and
/// https://github.com/TheHPXProject/hpx/issues/3447
#[test]
fn words_before_mpis_abort_are_explained_and_those_before_a_kill_are_not() {
    let source = r#"#include <mpi.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            if (!getenv("PMI_RANK"))
                return fputs("MPID_Init(647).......:  PMI2 init failed: 1\n", stderr), 1;
            MPI_Init(0, 0);
            if (count == 1)
                return MPI_Finalize();
            fputs("cuIpcOpenMemHandle: invalid argument, CUDA_ERROR_INVALID_VALUE\n", stderr);
            if (*words[1] == 'a')
                MPI_Abort(MPI_COMM_WORLD, 1);
            system("scancel --signal=KILL $SLURM_JOB_ID.0");
            pause();
        }"#;
    let cluster = start!(
        Site::new()
            .slurm("MpiDefault=pmi2")
            .file("/opt/model.c", source)
    );
    cluster.admin("mpicc.mpich /opt/model.c -o /opt/model");
    let bound = "-n2 --gpus-per-task=1";
    let aborted = cluster.batch(bound, "srun /opt/model abort");
    aborted
        .says("[gpu-bound-per-task]")
        .says("--gpus-per-node=2");
    cluster.batch(bound, "srun /opt/model kill").told(&[]);

    let advice = advice_for(&cluster, "-n1", "/opt/model", "launcher-missing");
    assert_runs(&cluster, "-n1", &format!("{advice} /opt/model"));
}

/// https://github.com/llnl/axom/issues/637
#[test]
fn an_srun_that_waits_for_the_step_around_it_is_told_and_one_that_waits_its_turn_is_not() {
    let cluster = start!(Site::new());
    let inner = "timeout 10 srun -n2 echo ran";
    let job = cluster.batch("-n2", &format!("srun -n1 sh -c '{inner}'"));
    job.told(&["warning[srun-in-step]"]);
    let cured = format!("srun -n1 sh -c '{}; {inner}'", advised(&job));
    cluster.assert_quiet(cluster.batch("-n2", &cured).printed(&["ran"; 2]));

    let in_each_task = cluster.batch("-n2", &format!("srun sh -c '{inner}'"));
    in_each_task.says("take the outer srun away");
    let without_outer = cluster.batch("-n2", &format!("sh -c '{inner}'"));
    cluster.assert_quiet(without_outer.printed(&["ran"; 2]));

    let behind_sibling = "srun sleep 10 & sleep 1; srun --overlap -n1 srun -Q -n2 true; wait";
    assert_runs(&cluster, "-n2", behind_sibling);
    let farm = "sh -c 'srun -Q --exact -n1 sleep 9 & sleep 1; srun -Q --exact -n1 true; wait'";
    assert_runs(&cluster, "-n2", &format!("srun --exact -n1 {farm}"));
}

/// https://github.com/duartegroup/autodE/issues/156
#[test]
fn a_launchers_failure_is_found_behind_the_exception_of_the_program_that_called_it() {
    let launch = "mpirun.openmpi -np 4 hello-openmpi";
    let cluster = start!(Site::new().own_release().file(
        "/opt/driver.py",
        format!("import os\nif os.system('{launch}'): raise RuntimeError('there is no energy')")
    ));
    let job = cluster.batch("-n1 -c4", "python3 /opt/driver.py");
    job.says("[ranks-exceed-cpus]").says("--ntasks=4");
    assert_runs(&cluster, "-n4", "python3 /opt/driver.py");
    let got_over = format!("{launch} || true; python3 -c '{{}}[1]'");
    cluster.batch("-n1 -c4", &got_over).told(&[]);
    // The output has the same form, but this program did not call the launcher.
    cluster.user("echo 'raise RuntimeError(\"there is no input\")' >plot.py");
    let unrelated = cluster.batch("-n1 -c4", &format!("{launch}; python3 plot.py"));
    unrelated.told(&[]).says("not enough slots");
}

/// https://github.com/warpem/warp/issues/495
#[test]
fn a_program_that_aborts_after_it_has_used_its_gpu_is_told_although_the_script_goes_on() {
    let cluster = start!(Site::new().with_training());
    cluster.inject("* compute-mode 3");
    cluster.admin(
        "cat /opt/train.py - >/opt/refine.py <<'END'
import os, sys
print('CUDA-capable device(s) is/are busy or unavailable', file=sys.stderr, flush=True)
if 'dies' in sys.argv: os.abort()
END",
    );
    for shell in ["bash", "dash"] {
        let script = format!("{shell} -c 'ulimit -c 0; python3 /opt/refine.py 3 dies; echo end'");
        let job = cluster.batch("--gres=gpu:1", &script);
        job.succeeded().told(&["error[gpu-exclusive]"]);
    }
    assert_runs(
        &cluster,
        "--gres=gpu:1",
        "python3 /opt/refine.py 3; echo end",
    );
}

/// https://github.com/CliMA/Oceananigans.jl/issues/3878. The backtrace has Julia's form.
#[test]
fn an_mpi_that_is_loaded_as_the_program_runs_is_held_to_its_gpu_support() {
    let cluster = start!(Site::new().with_training());
    cluster.admin(
        "cat - /opt/train.py >/opt/halo.py <<<'import ctypes; ctypes.CDLL(\"libmpich.so.12\")'
cat >>/opt/halo.py <<'END'
sys.exit(f'[113] signal 11 (2): Segmentation fault\\n{sys.argv[2]} (unknown line)')
END",
    );
    let crash_in = |launcher: &str, frame: &str| {
        let script = format!("{launcher} python3 /opt/halo.py 3 '{frame}'");
        cluster.batch("--gres=gpu:1", &script)
    };
    // Hydra runs its ranks in a step of its own, which succeeds.
    for launcher in ["", "mpiexec.mpich"] {
        crash_in(launcher, "MPI_Sendrecv at /opt/lib/libmpi.so")
            .told(&["error[mpi-no-gpu]"])
            .says("was built without CUDA");
        crash_in(launcher, "solve at /opt/lib/libsolver.so").told(&[]);
    }
}
