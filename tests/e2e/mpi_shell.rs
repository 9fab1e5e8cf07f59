//! MPI started directly from a terminal, a notebook server or a batch script.

use crate::harness::{
    Cluster, Job, Site,
    mpi::{OPT_IN, RANKS, installed},
};

const ALONE: &str = "rank 0 of 1";

/// What `commands` print in the terminal that `launch` opens.
fn in_terminal(cluster: &Cluster, launch: &str, commands: &str) -> Job {
    cluster.job(&format!(
        "cat >session <<'END'\nexec >printed\n{commands}\nexit 0\nEND
         script --quiet --command '{launch}' /dev/null >&2; cat printed"
    ))
}

#[test]
fn mpich_starts_twice_in_a_terminal_and_then_under_srun() {
    let wheel = format!("export PYTHONPATH={} MPI4PY_LIBMPI={}/lib", installed("mpi4py"), installed("mpich-4.2.3"));
    let cluster = start!(Site::two_nodes());
    let session = format!("{wheel}\nhello.py\nhello.py\nsrun --overlap -N2 -n2 hello.py");
    let launch = |option| format!("salloc -Q -N2 srun -N1 -n1 --mpi=pmi2 {option} --pty bash session");
    in_terminal(&cluster, &launch("--gpu-preflight=off"), &session).printed(&[ALONE, RANKS[0], RANKS[1]]);
    cluster.assert_quiet(in_terminal(&cluster, &launch(""), &session).printed(&[ALONE, ALONE, RANKS[0], RANKS[1]]));
    in_terminal(&cluster, &launch("--gpu-preflight=verbose"), "").told(&["fixed[pmi-in-shell]"]);
}

#[test]
fn open_mpi_starts_in_a_terminal_and_under_a_notebook_server() {
    let server = "#!/usr/bin/python3\nimport subprocess\nsubprocess.run('hello.py')";
    let site = Site::two_nodes().file("/usr/bin/jupyter-lab", server).slurm(
        "LaunchParameters=use_interactive_step\nInteractiveStepOptions=\"--interactive --preserve-env --pty bash session\"",
    );
    let cluster = start!(site);
    for launch in ["srun OPTION --pty bash session", "salloc -Q OPTION"] {
        let run = |option, session| in_terminal(&cluster, &launch.replace("OPTION", option), session);
        run("--gpu-preflight=off", "hello.py").printed(&[]);
        cluster.assert_quiet(run("", "hello.py\ngpu-preflight run -- hello-openmpi").printed(&[ALONE; 2]));
    }
    cluster.job("srun --gpu-preflight=off jupyter-lab").printed(&[]);
    cluster.assert_quiet(cluster.job("srun jupyter-lab").printed(&[ALONE]));
}

#[test]
fn a_terminal_keeps_the_server_for_an_mpi_that_cannot_start_without() {
    let cluster = start!(Site::new());
    cluster.user("cc -shared -xc /dev/null -Wl,--no-as-needed -l:libpmi2.so.0 -o libmpi.so.12").succeeded();
    for (module, left) in
        [("", &[][..]), ("LD_LIBRARY_PATH=$HOME", &["PMI_FD"]), ("I_MPI_PMI_LIBRARY=libpmi2.so", &["PMI_FD"])]
    {
        let launch = format!("{module} srun --mpi=pmi2 --pty bash session");
        in_terminal(&cluster, &launch, "compgen -e | grep -x -e PMI_FD -e SLURM_STEP_ID").printed(left);
    }
}

#[test]
fn a_task_farm_keeps_its_step_ids_even_from_a_terminal() {
    let cluster = start!(Site::new().config(OPT_IN).file("/opt/task.sh", "#!/bin/bash\necho out-$SLURM_STEP_ID"));
    let farm = "for _ in 1 2; do srun --overlap -n1 /opt/task.sh; done";
    cluster.assert_quiet(cluster.batch("", farm).printed(&["out-0", "out-1"]));
    cluster.assert_quiet(in_terminal(&cluster, "srun --pty bash session", farm).printed(&["out-1", "out-2"]));
}

#[test]
fn in_a_batch_script_on_26_05_it_takes_run_or_the_sites_word() {
    let build = installed("openmpi-4.1.8");
    let site = || Site::new().release("26.05");
    // Open MPI 4 will not start alone on a machine without an ssh to name.
    let script = |wrapper: &str| format!(". {build}/module; OMPI_MCA_plm_rsh_agent=false {wrapper} {build}/hello");
    let cluster = start!(site());
    cluster.batch("", &script("")).printed(&[]).told(&[]);
    cluster.batch("", &script("gpu-preflight check --")).says("note[pmi-in-shell]").says("SLURM_STEP_ID=-5");
    cluster.batch("", &script("gpu-preflight run --")).succeeded().printed(&[ALONE]);
    let cluster = start!(site().config("findings.pmi-in-shell.repair = true"));
    cluster.assert_quiet(cluster.batch("", &script("")).printed(&[ALONE]));
}
