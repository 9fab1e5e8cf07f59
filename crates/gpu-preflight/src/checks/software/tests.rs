//! The edges that the test cluster cannot make.

use crate::{
    checks::testing::Node,
    model::{
        compatibility::Target,
        software::{Backend, Build, DriverLibrary, Kind, Libcuda, Software, Usage},
    },
};

const QUIET: [&str; 0] = [];

/// Two A100s, and a torch for `cuda` that carries `code`.
fn node(driver: &str, cuda: &str, code: &str) -> Node {
    let build = Build {
        kind: Kind::Torch,
        usage: Usage::Loaded,
        backend: Backend::Cuda,
        cuda: cuda.parse().ok(),
        code: code.split(' ').filter_map(Target::parse).collect(),
        ..Build::default()
    };
    Node::confined(&[0, 1]).change(|facts| {
        facts.devices.driver = Some(driver.to_owned());
        facts.cards.iter_mut().flatten().for_each(|card| card.capability = Some((8, 0)));
        let libcuda = Some(Libcuda::Found(DriverLibrary::default()));
        facts.software = Some(Software { builds: vec![build], libcuda, ..Software::default() });
    })
}

fn with(node: Node, library: DriverLibrary) -> Node {
    node.change(|facts| facts.software.as_mut().unwrap().libcuda = Some(Libcuda::Found(library)))
}

#[test]
fn what_the_tables_do_not_know_is_unknown() {
    assert_eq!(node("580.65.06", "14.0", "sm_80").found(), ["check-incomplete"]);
    assert_eq!(node("700.1", "13.2", "sm_80").found(), QUIET);
    assert_eq!(node("580.65.06", "13.0", "sm_80").card(1, |card| card.capability = None).found(), ["check-incomplete"]);
}

#[test]
fn ptx_helps_only_if_the_driver_can_compile_it() {
    assert_eq!(node("550.54.15", "12.4", "sm_70 compute_70").found(), ["arch-jit"]);
    assert_eq!(node("535.54.03", "12.4", "sm_70 compute_70").found(), ["arch-unsupported"]);
}

#[test]
fn one_card_that_suits_is_enough_and_hidden_cards_need_nothing() {
    assert_eq!(node("580.65.06", "13.0", "sm_90").card(1, |card| card.capability = Some((9, 0))).found(), QUIET);
    assert_eq!(
        node("580.65.06", "13.0", "sm_90").card(2, |card| card.capability = Some((9, 0))).found(),
        ["arch-unsupported"]
    );
    assert_eq!(node("470.42.01", "13.0", "sm_90").mask("").found(), QUIET);
}

#[test]
fn another_libcuda_is_blamed_only_if_the_job_chose_it_and_it_is_known_to_fail() {
    let library = |version: &str, entries: &[&str]| DriverLibrary {
        version: Some(version.to_owned()),
        entries: entries.iter().map(|entry| (*entry).to_owned()).collect(),
        ..DriverLibrary::default()
    };
    let found = |library| with(node("550.54.15", "12.4", "sm_80"), library).found();
    assert_eq!(found(library("535.54.03", &["/opt/old"])), ["libcuda-compat"]);
    assert_eq!(found(library("570.26", &["/opt/new"])), ["check-incomplete"]);
    assert_eq!(found(library("535.54.03", &[])), QUIET);
}

#[test]
fn a_process_that_holds_a_gpu_overrules_its_files() {
    let stub = with(node("580.65.06", "13.0", "sm_80"), DriverLibrary { is_stub: true, ..DriverLibrary::default() });
    assert_eq!(stub.clone().found(), ["libcuda-stub"]);
    assert_eq!(stub.change(|facts| facts.software.as_mut().unwrap().holds_gpu = true).found(), QUIET);
}
