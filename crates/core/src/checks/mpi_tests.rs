//! The MPI checks on made-up facts.

use wire::step::StepId;

use super::testing::Node;
use crate::{
    model::{
        config::Config,
        fact::Fact,
        mpi::{
            CHOICE, Connection, Family, Mpi, Pmi, Shell, Start,
            Start::{Aborts, Solo, Works},
        },
        program::Program,
    },
    policy::Policy,
};

const QUIET: [&str; 0] = [];

fn running(family: Family, [none, pmi2, pmix]: [Start; 3], tasks: u32) -> Node {
    let mpi = Mpi {
        family,
        none,
        pmi2,
        pmix,
        ..Mpi::default()
    };
    let node = Node::confined(&[])
        .task(|task| task.tasks = tasks)
        .variable("SLURM_STEP_ID", "0");
    node.change(|facts| {
        facts.program = Fact::Known(Program {
            mpi: Some(mpi),
            ..Program::default()
        })
    })
}

fn edited(node: Node, config: &str) -> Vec<&'static str> {
    let decision = crate::repair::replay(
        &node.facts(),
        &Policy::new(Config::parse(config).unwrap(), None),
        true,
    );
    decision
        .repair
        .edits
        .into_iter()
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn singletons_need_several_tasks_a_known_interface_and_no_intent() {
    let mpich = |tasks| running(Family::Mpich, [Solo, Works, Aborts], tasks);
    assert_eq!(mpich(1).found(), QUIET);
    assert_eq!(mpich(2).found(), ["pmi-singletons"]);
    assert_eq!(mpich(2).variable(CHOICE, "none").found(), QUIET);
    assert_eq!(
        mpich(2)
            .setup(|setup| setup.mpi_default = Some("pmi2".into()))
            .found(),
        QUIET
    );
    assert_eq!(
        mpich(2).task(|task| task.step = StepId::Batch).found(),
        QUIET
    );
    assert_eq!(mpich(2).variable("MPI_LOCALNRANKS", "2").found(), QUIET);
    assert_eq!(
        mpich(2).variable("SLURM_MPI_TYPE", "cray_shasta").found(),
        ["check-incomplete"]
    );
}

#[test]
fn only_a_lone_task_is_cut_off_from_its_server() {
    let open_mpi = |tasks| running(Family::Orte, [Aborts, Aborts, Works], tasks);
    let mpich = |tasks| {
        let node = running(Family::Mpich, [Solo, Works, Aborts], tasks);
        node.variable("SLURM_MPI_TYPE", "pmix_v4")
            .variable("PMIX_RANK", "0")
    };
    assert_eq!(
        (edited(open_mpi(1), ""), edited(mpich(1), "")),
        (vec!["SLURM_STEP_ID"], vec!["PMIX_RANK"])
    );
    for node in [open_mpi(2), mpich(2)] {
        assert_eq!(node.clone().found(), ["pmi-mismatch"]);
        assert_eq!(edited(node, ""), QUIET);
    }
}

#[test]
fn intels_library_and_a_batch_scripts_step_id_wait_for_the_sites_word() {
    let intel = running(Family::Intel, [Solo, Works, Solo], 2).change(|facts| {
        facts
            .program
            .known_mut()
            .unwrap()
            .mpi
            .as_mut()
            .unwrap()
            .cures = vec![(Pmi::None, "/lib/libpmi.so.0".into())];
    });
    assert_eq!(edited(intel.clone(), ""), QUIET);
    assert_eq!(
        edited(intel, "findings.pmi-singletons.repair = true"),
        ["I_MPI_PMI_LIBRARY"]
    );

    let shell = |shell| {
        Node::confined(&[])
            .variable("SLURM_STEP_ID", "-5")
            .change(|it| it.around_mpi.shell = Some(shell))
    };
    assert_eq!(edited(shell(Shell::BatchScript), ""), QUIET);
    assert_eq!(
        edited(
            shell(Shell::BatchScript),
            "findings.pmi-in-shell.repair = true"
        ),
        ["SLURM_STEP_ID"]
    );
    assert_eq!(edited(shell(Shell::BatchCommand), ""), QUIET);
    assert_eq!(
        edited(
            shell(Shell::Terminal),
            "findings.pmi-in-shell.repair = false"
        ),
        QUIET
    );
}

#[test]
fn a_shell_loses_only_what_cannot_serve_it() {
    let shell = |shell, connection| {
        let node = Node::confined(&[])
            .variable("SLURM_STEP_ID", "0")
            .variable("PMI_FD", "9");
        node.change(|facts| {
            (facts.around_mpi.shell, facts.around_mpi.connection) = (Some(shell), Some(connection))
        })
    };
    assert_eq!(
        edited(shell(Shell::Terminal, Connection::Open), ""),
        ["SLURM_STEP_ID"]
    );
    assert_eq!(
        edited(shell(Shell::Kernel, Connection::Open), ""),
        ["SLURM_STEP_ID"]
    );
    assert_eq!(
        edited(
            shell(Shell::Kernel, Connection::Open).variable("PMIX_RANK", "0"),
            ""
        ),
        QUIET
    );
    assert_eq!(
        edited(shell(Shell::Notebook, Connection::Open), ""),
        ["SLURM_STEP_ID", "PMI_FD"]
    );
    assert_eq!(
        edited(shell(Shell::Terminal, Connection::UsedUp), ""),
        ["SLURM_STEP_ID", "PMI_FD"]
    );
    assert_eq!(
        edited(shell(Shell::BatchScript, Connection::Closed), ""),
        ["PMI_FD"]
    );
    let without_ssh =
        shell(Shell::Terminal, Connection::Open).change(|facts| facts.around_mpi.lacks_ssh = true);
    assert_eq!(edited(without_ssh, ""), QUIET);
}

#[test]
fn ranks_lose_an_inherited_pmi_fd_only_if_they_then_run_as_meant() {
    let inheriting = |pmix| {
        let node = running(Family::Mpich, [Solo, Works, pmix], 2).variable("PMI_FD", "9");
        node.change(|facts| facts.around_mpi.connection = Some(Connection::Closed))
    };
    let under_pmix = |pmix| {
        inheriting(pmix)
            .variable("SLURM_MPI_TYPE", "pmix")
            .variable("PMIX_RANK", "0")
    };
    assert_eq!(edited(under_pmix(Works), ""), ["PMI_FD"]);
    assert_eq!(edited(under_pmix(Solo), ""), QUIET);
    assert_eq!(
        edited(inheriting(Solo).variable(CHOICE, "none"), ""),
        ["PMI_FD"]
    );
    assert_eq!(edited(inheriting(Solo), ""), QUIET);
    assert_eq!(
        edited(inheriting(Solo).variable("SLURM_MPI_TYPE", "pmi2"), ""),
        QUIET
    );
}
