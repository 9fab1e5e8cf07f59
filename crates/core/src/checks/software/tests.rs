//! The edges that the test cluster cannot make.

use crate::{
    checks::testing::Node,
    model::{
        compatibility::Target,
        fact::Fact,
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
        facts
            .cards
            .known_mut()
            .into_iter()
            .flatten()
            .for_each(|card| card.capability = Some((8, 0)));
        let libcuda = Some(Libcuda::Found(DriverLibrary::default()));
        facts.software = Fact::Known(Software {
            builds: vec![build],
            libcuda,
            ..Software::default()
        });
    })
}

fn with(node: Node, library: DriverLibrary) -> Node {
    node.change(|facts| facts.software.known_mut().unwrap().libcuda = Some(Libcuda::Found(library)))
}

#[test]
fn what_the_tables_do_not_know_is_unknown() {
    assert_eq!(
        node("580.65.06", "14.0", "sm_80").found(),
        ["check-incomplete"]
    );
    assert_eq!(node("700.1", "13.2", "sm_80").found(), QUIET);
    assert_eq!(
        node("580.65.06", "13.0", "sm_80")
            .card(1, |card| card.capability = None)
            .found(),
        ["check-incomplete"]
    );
}

#[test]
fn a_frameworks_ptx_is_that_of_its_cuda() {
    for (driver, cuda, expected) in [
        ("550.54.15", "12.4", "arch-jit"),
        ("535.54.03", "12.4", "arch-unsupported"),
        // CUDA 12.6 brought no new PTX.
        ("555.42.02", "12.6", "arch-jit"),
        ("700.1", "13.2", "arch-jit"),
        ("540.4.0", "12.6", "check-incomplete"),
        ("615.10", "13.9", "check-incomplete"),
    ] {
        assert_eq!(
            node(driver, cuda, "sm_70 compute_70").found(),
            [expected],
            "CUDA {cuda} on {driver}"
        );
    }
}

#[test]
fn later_releases_of_cuda_11_need_more_than_the_first_driver_of_450() {
    assert_eq!(node("450.51.06", "11.0", "sm_80").found(), QUIET);
    assert_eq!(
        node("450.51.06", "11.8", "sm_80").found(),
        ["driver-too-old"]
    );
    assert_eq!(node("450.80.02", "11.8", "sm_80").found(), QUIET);
    assert_eq!(node("450.102.04", "11.8", "sm_80").found(), QUIET);
}

#[test]
fn one_card_that_suits_is_enough_and_hidden_cards_need_nothing() {
    assert_eq!(
        node("580.65.06", "13.0", "sm_90")
            .card(1, |card| card.capability = Some((9, 0)))
            .found(),
        QUIET
    );
    assert_eq!(
        node("580.65.06", "13.0", "sm_90")
            .card(2, |card| card.capability = Some((9, 0)))
            .found(),
        ["arch-unsupported"]
    );
    assert_eq!(
        node("470.42.01", "13.0", "sm_90").mask("").found(),
        ["mask-hidden"]
    );
}

#[test]
fn another_libcuda_is_blamed_only_if_the_job_chose_it_and_it_is_known_to_fail() {
    let library = |version: &str, entries: &[&str]| DriverLibrary {
        version: Some(version.to_owned()),
        entries: entries.iter().map(|entry| (*entry).to_owned()).collect(),
        ..DriverLibrary::default()
    };
    let found = |library| with(node("550.54.15", "12.4", "sm_80"), library).found();
    assert_eq!(
        found(library("535.54.03", &["/opt/old"])),
        ["libcuda-compat"]
    );
    assert_eq!(
        found(library("570.26", &["/opt/new"])),
        ["check-incomplete"]
    );
    assert_eq!(found(library("535.54.03", &[])), QUIET);
    let systems = DriverLibrary {
        path: "/usr/lib64/libcuda.so.1".into(),
        ..library("535.54.03", &["/usr/lib64"])
    };
    assert_eq!(found(systems), QUIET);
}

/// A compat build on the library path. An empty `version` is that of a copy under another name.
fn compat(version: &str, branches: &[u32]) -> DriverLibrary {
    DriverLibrary {
        version: (!version.is_empty()).then(|| version.to_owned()),
        branches: (!branches.is_empty()).then(|| branches.to_vec()),
        entries: vec!["/opt/compat".to_owned()],
        ..DriverLibrary::default()
    }
}

#[test]
fn a_compat_library_is_judged_by_its_note_only_where_the_real_ones_keep_to_it() {
    for (version, branches, module, expected) in [
        ("590.48.01", &[580, 590][..], "590.44.01", ""),
        ("590.48.01", &[580, 590], "565.57.01", ""),
        ("590.48.01", &[580, 590], "560.28.03", "libcuda-compat"),
        ("580.95.05", &[570, 580], "580.65.06", "check-incomplete"),
        ("580.95.05", &[570, 580], "580.105.08", "libcuda-compat"),
        ("550.163.01", &[], "550.54.15", "check-incomplete"),
        ("550.54.15", &[], "550.163.01", "libcuda-compat"),
        ("", &[570, 580], "580.65.06", ""),
        ("", &[570, 580], "570.26", ""),
        ("", &[570, 580], "590.44.01", "libcuda-compat"),
    ] {
        let found = with(node(module, "12.4", "sm_80"), compat(version, branches)).found();
        assert_eq!(found.concat(), expected, "{version} over {module}");
    }
}

#[test]
fn a_geforce_is_blamed_only_where_cuda_is_sure_to_meet_it() {
    const GEFORCE: Option<&str> = Some("NVIDIA GeForce RTX 3090");
    const A100: Option<&str> = Some("NVIDIA A100");
    let found = |version: &str, branches: &[u32], models: [Option<&str>; 2], mask: Option<&str>| {
        let mut node = with(node("570.26", "12.4", "sm_80"), compat(version, branches));
        for (position, model) in models.into_iter().enumerate() {
            node = node.card(position, |card| card.model = model.map(str::to_owned));
        }
        if let Some(mask) = mask {
            node = node.mask(mask);
        }
        node.found()
    };
    let listed = &[570, 575];
    assert_eq!(
        found("575.57.08", listed, [GEFORCE; 2], Some("0")),
        ["libcuda-compat"]
    );
    assert_eq!(
        found("575.57.08", &[], [GEFORCE; 2], Some("0")),
        ["libcuda-compat"]
    );
    assert_eq!(
        found("575.57.08", listed, [A100, GEFORCE], None),
        ["libcuda-compat"]
    );
    assert_eq!(
        found("575.57.08", listed, [A100, GEFORCE], Some("0")),
        ["check-incomplete"]
    );
    assert_eq!(
        found("575.57.08", listed, [None; 2], None),
        ["check-incomplete"]
    );
    assert_eq!(
        found("575.57.08", listed, [Some("NVIDIA TITAN RTX"); 2], None),
        ["check-incomplete"]
    );
    assert_eq!(
        found("595.45.04", &[570, 595], [GEFORCE; 2], None),
        ["check-incomplete"]
    );
    assert_eq!(found("570.26", &[570], [GEFORCE; 2], None), QUIET);
}

#[test]
fn beside_another_vendors_driver_slurm_must_be_known_to_hand_out_nvidias() {
    let too_new =
        node("550.54.15", "13.0", "sm_80").change(|facts| facts.devices.other_vendor = true);
    let detected_by = |name: &str| {
        too_new
            .clone()
            .autodetected()
            .setup(|setup| setup.gres.autodetect = Some(name.into()))
    };
    assert_eq!(detected_by("nvml").found(), ["driver-too-old"]);
    assert_eq!(detected_by("rsmi").found(), ["check-incomplete"]);
    assert_eq!(
        too_new.change(|facts| facts.setup = Fact::NotAsked).found(),
        ["check-incomplete"]
    );
}

#[test]
fn a_process_that_holds_a_gpu_overrules_its_files() {
    let stub = with(
        node("580.65.06", "13.0", "sm_80"),
        DriverLibrary {
            is_stub: true,
            ..DriverLibrary::default()
        },
    );
    assert_eq!(stub.clone().found(), ["libcuda-stub"]);
    assert_eq!(
        stub.change(|facts| facts.software.known_mut().unwrap().holds_gpu = true)
            .found(),
        QUIET
    );
}
