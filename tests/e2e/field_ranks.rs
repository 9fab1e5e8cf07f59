//! Kinds of failure that people have reported in public, where the ranks or their launcher say little
//! or nothing of the cause.

use crate::{
    failures::advised,
    harness::{Cluster, Job, Site},
};

const MODEL: &str = "program model
  character(8) :: how
  integer, pointer :: nothing => null()
  call get_command_argument(1, how)
  if (how == 'wild') nothing = 1
  call step(2000 / (1 + len_trim(how)))
contains
  subroutine step(n)
    real(8), volatile :: field(n, n)
    field = 1
  end
end";

/// Its frame is as large as the compiler is told.
const SOLVER: &str = "__attribute__((noinline)) int step(void) { volatile char field[BYTES]; field[0] = 0; return field[0]; }
    int main(int count, char **words) { return count > 1 ? *(volatile char *)24 : step(); }";

#[test]
fn a_crash_without_an_address_is_put_down_to_the_stack_only_on_evidence() {
    let site = Site::new().file("/opt/model.f90", MODEL);
    let cluster = start!(site.file("/opt/solver.c", SOLVER));
    cluster.admin(
        "cd /opt; gfortran -fstack-arrays model.f90 -o model
         gfortran -fstack-arrays -fno-backtrace model.f90 -o mute
         cc -DBYTES=30000000 solver.c -o large; cc -DBYTES=300000 solver.c -o small
         cc -DBYTES=30000000 -fstack-clash-protection solver.c -o probing",
    );
    for script in [
        "/opt/model",
        "srun /opt/model",
        "mpirun.openmpi /opt/model",
        "/opt/model >log 2>&1",
        "exec /opt/large",
        "srun /opt/probing",
    ] {
        let job = cluster.batch("-n2", script);
        job.told(&["error[stack-low]"]);
        cluster.assert_quiet(&cluster.batch("-n2", &format!("{}\n{script}", advised(&job))));
    }
    cluster.job("srun /opt/large").told(&["error[stack-low]"]);
    cluster.job("srun /opt/model wild").told(&[]);
    for script in [
        "/opt/model wild",
        "/opt/model wild 2>/dev/null",
        "srun --error=log /opt/model wild",
        "GFORTRAN_ERROR_BACKTRACE=n /opt/model wild",
        "/opt/model wild >log 2>&1",
        "/opt/model wild 2>&1 | cat >log; exit 1",
        "/opt/model small; $(echo /opt/small) wild",
        "/opt/mute wild",
        "/opt/small wild",
        "ulimit -Ss 65536; /opt/large wild",
    ] {
        let job = cluster.batch("-n1", script);
        assert_ne!(job.told(&[]).status, 0, "{job}");
    }
}

/// Submits `script` from a Python that has started MPI, behind `launcher`.
fn batch_from_mpi(cluster: &Cluster, launcher: &str, script: &str) -> Job {
    cluster.admin(&format!(
        "install /dev/stdin /opt/lab/bin/sbatch <<'END'
#!/bin/sh
exec {launcher} python3 -c 'from mpi4py import MPI; import subprocess, sys; subprocess.run(sys.argv[1:])' /usr/bin/sbatch \"$@\"
END"
    ));
    cluster.batch("-n2", script)
}

#[test]
fn a_job_loses_the_variables_of_an_mpi_program_that_submitted_it() {
    let cluster = start!(Site::new());
    let script = "mpirun.openmpi hello-openmpi && hello-openmpi && echo $OMPI_MCA_btl";
    let of_mpich = "mpirun.mpich hello-mpich && hello-mpich";
    let wrapper = "printf '#!/bin/sh\\nexec mpirun.mpich -n 1 /usr/bin/sbatch \"$@\"'";
    cluster.admin(&format!(
        "{wrapper} | install /dev/stdin /opt/lab/bin/sbatch"
    ));
    cluster.assert_quiet(cluster.batch("-n2 --time=1", of_mpich).says("rank 1 of 2"));
    for launcher in ["env", "mpirun.openmpi -n 1 env"] {
        let launcher = format!("{launcher} OMPI_MCA_btl=self,tcp");
        let job = batch_from_mpi(&cluster, &launcher, script);
        cluster.assert_quiet(job.says("rank 1 of 2").says("self,tcp"));
    }
}

#[test]
fn where_they_are_not_repaired_they_are_told_once_mpi_has_failed() {
    let cluster = start!(Site::new().config("mode = 'warn'"));
    for (launcher, script, told) in [
        ("", "mpirun.openmpi hello-openmpi", "error[launcher-nested]"),
        (
            "mpirun.openmpi -n 1",
            "hello-openmpi",
            "note[mpi-variables-stale]",
        ),
    ] {
        let job = batch_from_mpi(&cluster, launcher, script);
        let cured = format!("{}\n{script}", advised(job.told(&[told])));
        cluster.assert_quiet(&batch_from_mpi(&cluster, launcher, &cured));
    }
    batch_from_mpi(&cluster, "", "mpirun.mpich false").told(&[]);
}

const DRIVER: &str = "import os, subprocess, sys
call = sys.argv[2:]
if sys.argv[1] == 'keeps':
    if subprocess.run(call, stderr=open('scf.err', 'w')).returncode:
        raise ValueError('no energy')
else:
    subprocess.run(call, check=True, stderr=subprocess.DEVNULL)";

#[test]
fn an_mpirun_whose_caller_has_started_mpi_is_told() {
    let driver = format!("from mpi4py import MPI\n{DRIVER}");
    let cured = driver.replace("check=True", "check=True, env=dict(os.environ)");
    let site = Site::new()
        .file("/opt/plain.py", DRIVER)
        .file("/opt/cured.py", cured);
    let cluster = start!(site.file("/opt/driver.py", driver));
    let job = |words: &str| cluster.batch("-n2", &format!("python3 /opt/{words}"));
    job("driver.py drops mpirun -n 2 hello-openmpi")
        .told(&["error[launcher-nested]"])
        .says("env=dict(os.environ)");
    cluster.assert_quiet(job("cured.py drops mpirun -n 2 hello-openmpi").says("rank 1 of 2"));
    job("driver.py drops mpirun.mpich -n 2 false").told(&[]);
    job("cured.py drops mpirun -n 2 false").told(&[]);
    job("plain.py drops mpirun -n 2 false").told(&[]);
}

/// https://github.com/grimme-lab/xtb/issues/1257 has ORCA's words.
#[test]
fn too_few_slots_are_told_where_mpiruns_caller_keeps_its_words() {
    let orca = "#!/usr/bin/python3
open('scf.out', 'w').write('Calling Command: mpirun -np 4  /opt/orca_gtoint_mpi inp\\n  .... aborting the run\\n')
raise ValueError('no energy')";
    let cluster = start!(
        Site::new()
            .file("/opt/driver.py", DRIVER)
            .file("/opt/orca", orca)
    );
    let job = |options: &str, words: &str| {
        cluster.batch(options, &format!("python3 /opt/driver.py {words}"))
    };
    for how in ["drops", "keeps"] {
        let words = format!("{how} mpirun -np 4 hello-openmpi");
        let refused = job("-n1 -c4", &words);
        refused.told(&["warning[ranks-exceed-cpus]"]);
        let options = advised(&refused).trim_start_matches("#SBATCH ");
        cluster.assert_quiet(job(options, &words).says("rank 3 of 4"));
    }
    for words in [
        "drops mpirun -np 1 false",
        "drops mpirun.mpich -np 4 false",
        "drops mpirun --oversubscribe -np 4 false",
        "keeps false",
    ] {
        job("-n1 -c4", words).says("Traceback").told(&[]);
    }
    let lifted = "-n1 -c4 --export=ALL,OMPI_MCA_rmaps_base_oversubscribe=1";
    job(lifted, "drops mpirun -np 4 false").told(&[]);
    cluster
        .batch("-n1 -c4", "/opt/orca")
        .told(&["warning[ranks-exceed-cpus]"]);
    // An exception that nobody raised on purpose is the driver's own affair.
    cluster.admin("sed 's/^raise.*/{}[0]/' /opt/orca >/opt/orca.py");
    cluster
        .batch("-n1 -c4", "python3 /opt/orca.py")
        .says("KeyError")
        .told(&[]);
    // That file is now an earlier job's.
    job("-n1 -c4", "drops false orca").told(&[]);
}

/// The words are Cobaya's.
#[test]
fn ranks_that_collide_for_want_of_mpi4py_are_told() {
    let sampler = "raise RuntimeError('File is locked.\\nmpi4py is NOT currently installed.')";
    let cluster = start!(Site::new().file("/opt/sample.py", sampler));
    cluster.admin("python3 -m venv --without-pip /opt/bare");
    for launcher in ["srun", "mpirun.openmpi -n 2"] {
        cluster
            .batch(
                "-n2",
                &format!("{launcher} /opt/bare/bin/python /opt/sample.py"),
            )
            .told(&["error[pmi-singletons]"])
            .says("2 ranks ran as separate copies");
    }
    for script in [
        "srun python3 /opt/sample.py",
        "/opt/bare/bin/python /opt/sample.py",
    ] {
        cluster.batch("-n2", script).says("locked").told(&[]);
    }
}

/// https://github.com/ale94mleon/BindFlow/issues/19. The words are those of GROMACS 2022.5.
#[test]
fn threads_and_ranks_that_do_not_divide_among_the_gpus_are_given_counts_that_do() {
    let mdrun = "#!/usr/bin/python3
import sys
sys.exit('\\n'.join(['-' * 55, 'Fatal error:', *sys.argv[1:], '', 'For more information', '-' * 55]))";
    let cluster = start!(Site::new().file("/opt/mdrun", mdrun));
    let of_threads = "/opt/mdrun 'The total number of threads requested (20) is not divisible by \
                      the number of' 'thread-MPI ranks requested (3)'";
    let job = cluster.batch("-c20 --gres=gpu:3", of_threads);
    assert_eq!(
        advised(job.told(&["error[ranks-uneven]"])),
        "-ntmpi 3 -ntomp 6"
    );
    // The ranks are the user's own choice.
    cluster.batch("-c20 --gres=gpu:2", of_threads).told(&[]);

    let of_ranks = "srun /opt/mdrun 'There were 3 GPU tasks found on node gpu01, but 2 GPUs were'";
    cluster
        .batch("-n3 --gres=gpu:2", of_ranks)
        .told(&["error[ranks-uneven]"])
        .says("--ntasks-per-node=2");
    cluster.batch("-n2 --gres=gpu:2", of_ranks).told(&[]);
}

#[test]
fn nccls_invalid_argument_is_held_to_the_world_size() {
    let rank = "raise RuntimeError('NCCL error in: ProcessGroupNCCL.cpp:911, invalid argument, NCCL version 2.7.8')";
    let cluster = start!(Site::new().file("/opt/rank.py", rank));
    let job = |size: u32| {
        let script = format!("export WORLD_SIZE={size}\nsrun python3 /opt/rank.py");
        cluster.batch("-n4 --gres=gpu:4", &script)
    };
    assert_eq!(
        advised(job(2).told(&["error[launcher-mismatch]"])),
        "export WORLD_SIZE=4"
    );
    job(4).told(&[]);
}

#[test]
fn copies_under_a_foreign_mpirun_are_told_however_soon_they_succeed() {
    let cluster = start!(Site::new());
    let job = |script: &str| cluster.batch("-n2", script);
    job("mpirun.openmpi hello-mpich >log; cat log")
        .succeeded()
        .says("rank 0 of 1")
        .told(&["error[mpi-launcher-mismatch]"]);
    cluster.assert_quiet(job("mpirun.mpich hello-mpich").says("rank 1 of 2"));
    cluster.assert_quiet(&job("if false; then mpirun.openmpi hello-mpich; fi"));
    cluster.assert_quiet(&job("exit 0\nmpirun.openmpi hello-mpich"));
}
