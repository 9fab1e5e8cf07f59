//! Made-up libraries with the properties of each kind of build. tests/e2e has the real ones.

use preflight_core::model::{
    environment::Environment,
    mpi::{
        Start,
        Start::{Aborts, Solo, Unknown, Works},
    },
    program::Program,
};

use crate::testing::Workshop;

const CALLER: &str = "int MPI_Init(); int main() { MPI_Init(); }";
const OPEN_MPI: &str = "int ompi_mpi_comm_world; int MPI_Init() {}";
const LINK: &str = "@/libmpi.so.1 -Wl,--disable-new-dtags,-rpath,@";

fn with(strings: &str) -> String {
    format!("const char *signs[] = {{ {strings} }}; int MPI_Init() {{}}")
}

fn look(shop: &Workshop, line: &str, variables: &str) -> Program {
    let launch = shop.launch(line, variables);
    let mut program = crate::program::examine(&launch, false).unwrap().unwrap();
    super::allow_for_wrappers(
        &mut program,
        &Environment::new(variables.split(' ')),
        &launch.environment,
    );
    program
}

fn starts(shop: &Workshop, variables: &str) -> Result<[Start; 3], String> {
    shop.build("main", CALLER, LINK);
    let found = look(shop, "@/main", variables);
    found
        .mpi
        .map(|mpi| [mpi.none, mpi.pmi2, mpi.pmix])
        .ok_or_else(|| found.mpi_gap.unwrap())
}

/// Slurm's two client libraries and PMIx's.
fn with_clients() -> Workshop {
    let shop = Workshop::new();
    shop.build(
        "libpmi.so.0",
        "int slurm_get(); int PMI_Init() { slurm_get(); }",
        "",
    );
    shop.build(
        "libpmi2.so.0",
        "const char *name = \"PMI_FD\"; int PMI2_Init() {}",
        "",
    );
    shop.build(
        "libpmix.so.2",
        "int PMIx_Init() {} int PMIx_server_init() {}",
        "",
    );
    shop
}

#[test]
fn old_open_mpi_goes_by_the_components_that_can_load() {
    let shop = Workshop::new();
    shop.build("libopen-pal.so.40", "", "");
    shop.build("libopen-rte.so.40", "", "@/libopen-pal.so.40");
    shop.build("libmpi.so.1", OPEN_MPI, "@/libopen-rte.so.40");
    assert_eq!(starts(&shop, ""), Ok([Unknown; 3]));
    shop.build("libopen-pal.so.40", "int mca_pmix_pmix3x_component;", "");
    assert_eq!(starts(&shop, ""), Ok([Aborts, Aborts, Works]));
    shop.build("openmpi/mca_pmix_s2.so", "", "");
    assert_eq!(starts(&shop, ""), Ok([Aborts, Works, Works]));
    let client = shop.build("libclient.so", "", "");
    shop.build("openmpi/mca_pmix_s1.so", "", "@/libclient.so");
    assert_eq!(starts(&shop, ""), Ok([Works; 3]));
    std::fs::remove_file(client).unwrap();
    assert_eq!(starts(&shop, ""), Ok([Aborts, Works, Works]));

    assert!(
        starts(&shop, "OMPI_MCA_pmix=s2")
            .unwrap_err()
            .contains("OMPI_MCA_pmix is set")
    );
    shop.write(".openmpi/mca-params.conf", "# ess = x\r\nbtl = self\r\n");
    assert!(starts(&shop, "HOME=@").is_ok());
    shop.write(".openmpi/mca-params.conf", "\u{feff}pmix = s2\r\n");
    assert!(
        starts(&shop, "HOME=@")
            .unwrap_err()
            .contains("mca-params.conf sets pmix")
    );
}

#[test]
fn the_other_builds_go_by_their_strings_and_needs() {
    let shop = with_clients();
    let calling = |entry: &str, more: &str| {
        format!(
            "{} int {entry}(); int f() {{ {entry}(); }} {more}",
            with("\"\"")
        )
    };
    let newer = "int MPIX_Stream_create;";
    let wary = format!("{newer} const char *why = \"(launcher not compatible with PMIx client)\";");
    for (source, flags, expected) in [
        (OPEN_MPI.to_owned(), "@/libpmix.so.2", [Solo, Solo, Works]),
        (with(r#""PMI_FD", "PMIx_Init""#), "", [Solo, Works, Solo]),
        (
            with(r#""PMI_FD", "PMIX_VERSION""#),
            "",
            [Solo, Works, Aborts],
        ),
        (with(r#""PMI_FD""#), "@/libpmix.so.2", [Unknown; 3]),
        (calling("PMI_Init", ""), "@/libpmi.so.0", [Works; 3]),
        (
            calling("PMI2_Init", ""),
            "@/libpmi2.so.0",
            [Aborts, Works, Aborts],
        ),
        (
            calling("PMIx_Init", ""),
            "@/libpmix.so.2",
            [Aborts, Aborts, Works],
        ),
        (
            calling("PMIx_Init", newer),
            "@/libpmix.so.2",
            [Solo, Solo, Works],
        ),
        (
            calling("PMIx_Init", &wary),
            "@/libpmix.so.2",
            [Solo, Aborts, Works],
        ),
        (with(r#""I_MPI_PMI_LIBRARY""#), "", [Solo, Works, Solo]),
    ] {
        shop.build("libmpi.so.1", &source, flags);
        assert_eq!(starts(&shop, ""), Ok(expected), "{source}");
    }
    assert_eq!(
        starts(&shop, "I_MPI_PMI_LIBRARY=@/libpmi2.so.0"),
        Ok([Aborts, Works, Aborts])
    );
    assert_eq!(
        starts(&shop, "I_MPI_PMI_LIBRARY=@/libpmix.so.2"),
        Ok([Aborts; 3])
    );
    assert!(starts(&shop, "I_MPI_PMI_LIBRARY=@/absent.so").is_err());
}

#[test]
fn only_a_preload_that_stands_in_withholds_the_verdict() {
    let shop = with_clients();
    shop.build("libmpi.so.1", &with("\"PMI_FD\""), "");
    shop.build("libtracker.so", "int track;", "");
    assert_eq!(
        starts(&shop, "LD_PRELOAD=@/libtracker.so"),
        Ok([Solo, Works, Solo])
    );
    assert!(
        starts(&shop, "LD_PRELOAD=@/libtracker.so:@/libpmi.so.0")
            .unwrap_err()
            .contains("libpmi.so.0")
    );
}

#[test]
fn linking_is_no_evidence_and_a_wrapper_that_hides_the_step_leaves_a_gap() {
    let shop = Workshop::new();
    shop.build("libmpi.so.1", OPEN_MPI, "");
    shop.build("tool", "int main() {}", LINK);
    shop.build("main", CALLER, LINK);
    let tool = look(&shop, "env -u SLURM_STEP_ID @/tool", "SLURM_STEP_ID=0");
    assert_eq!((tool.mpi, tool.mpi_gap), (None, None));
    let hidden = look(&shop, "env -u SLURM_STEP_ID @/main", "SLURM_STEP_ID=0");
    assert!(hidden.mpi.is_none() && hidden.mpi_gap.unwrap().contains("SLURM_STEP_ID"));
}

#[test]
fn a_launchers_options_lead_to_its_ranks() {
    let shop = Workshop::new();
    shop.build("libmpi.so.1", OPEN_MPI, "");
    shop.build("main", CALLER, LINK);
    shop.build(
        "mpirun",
        "const char *name = \"HYDRA_LAUNCHER\"; int main() {}",
        "",
    );
    for (options, ranks) in [
        ("-np 4", Some(4)),
        ("-genv A 1 -env B=2 --bind-to=core -n 1 -l", Some(1)),
        ("-l", None),
    ] {
        let found = look(&shop, &format!("@/mpirun {options} @/main -n 9"), "");
        assert!(found.mpi.is_some(), "{options}");
        assert_eq!(
            found.launcher.map(|it| (it.is_open_mpi, it.ranks)),
            Some((false, ranks))
        );
    }
    assert!(
        look(&shop, "@/mpirun -novel @/main", "")
            .mpi_gap
            .unwrap()
            .ends_with("the option in its argument 1")
    );
}

#[test]
fn a_script_starts_the_mpi_of_the_extension_that_its_environment_holds() {
    let shop = Workshop::new();
    shop.build("libmpi.so.1", OPEN_MPI, "");
    shop.build("env/bin/python3.12", "int main() {}", "");
    let site = "env/lib/python3.12/site-packages";
    shop.write(&format!("{site}/solver/__init__.py"), "");
    shop.build(
        &format!("{site}/solver/core.abi3.so"),
        "int MPI_Init(); int f() { MPI_Init(); }",
        LINK,
    );
    shop.build(&format!("{site}/solver/io.abi3.so"), "", LINK);
    shop.write("work/helper.py", "from solver.core import run");
    let module = |flags: &str, source: &str| {
        shop.write("work/main.py", source);
        look(
            &shop,
            &format!("@/env/bin/python3.12 {flags} @/work/main.py"),
            "",
        )
        .mpi
        .and_then(|mpi| mpi.module)
    };
    assert_eq!(
        module("-u", "\u{feff}from solver import io, core\r\n").as_deref(),
        Some("solver.core")
    );
    assert_eq!(
        module("-X dev -m mpi4py", "import os, helper").as_deref(),
        Some("solver.core")
    );
    assert_eq!(module("-I", "import helper"), None);
    assert_eq!(module("-u", "import solver.io"), None);

    let is_notebook =
        |line: &str| look(&shop, &format!("@/env/bin/python3.12 {line}"), "").is_notebook;
    assert!(
        is_notebook("bin/jupyter lab")
            && is_notebook("-m ipykernel_launcher")
            && is_notebook("jupyterhub-singleuser")
    );
    assert!(!is_notebook("bin/jupyter nbconvert") && !is_notebook("notebook.py"));
}
