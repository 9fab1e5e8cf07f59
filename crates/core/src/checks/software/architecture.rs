//! Whether a build has code that the GPU runs, or PTX that the driver can compile for it.

use super::{Case, driver, whereabouts};
use crate::{
    code::Code,
    model::{
        compatibility,
        compatibility::{Capability, PtxVersion, Target},
        finding::Finding,
        software::{Build, Kind},
    },
};

pub fn code(case: &Case, build: &Build) -> Option<Finding> {
    let oldest_gpu = build.cuda.and_then(compatibility::oldest_gpu);
    if build.shows_no_kernels || (build.code.is_empty() && oldest_gpu.is_none()) {
        return None;
    }
    let cards = case.usable_cards();
    let capabilities: Option<Vec<Capability>> = cards.iter().map(|card| card.capability).collect();
    let Some(capabilities @ [(major, minor), ..]) = capabilities.as_deref() else {
        return Some(Finding::incomplete(format!(
            "whether {build} suits the GPU is unknown: its compute capability was not read"
        )));
    };
    // Among different cards, the program may choose the one that suits it.
    let fits = |target: &&Target| capabilities.iter().any(|gpu| target.runs_on(*gpu));
    let (ptx, cubins): (Vec<&Target>, Vec<&Target>) = build
        .code
        .iter()
        .filter(fits)
        .partition(|target| target.ptx);
    if !cubins.is_empty()
        || (build.code.is_empty() && capabilities.iter().any(|gpu| Some(*gpu) >= oldest_gpu))
    {
        return None;
    }

    let gpu = format!(
        "{} (compute capability {major}.{minor})",
        cards[0].model.as_deref().unwrap_or("this GPU")
    );
    let mut help =
        format!("use a build that has sm_{major}{minor}, or ask for another type of GPU");
    let finding = if ptx.is_empty() {
        Finding::new(
            Code::ArchUnsupported,
            format!("{build} has no code for {gpu}"),
        )
    } else {
        match compilation(case, build, &ptx) {
            Compilation::Works => Finding::new(
                Code::ArchJit,
                format!(
                    "{build} has only PTX for {gpu}, which can take minutes to compile at first \
                     use"
                ),
            ),
            Compilation::TooNew { driver, version } => {
                if let Some(branch) = compatibility::branch_for_ptx(version) {
                    help = format!(
                        "use a build that has sm_{major}{minor}, or a node with driver {branch} \
                         or newer"
                    );
                }
                let ptx = format!("PTX {}.{}", version.0, version.1);
                let message = format!(
                    "{build} has only {ptx} for {gpu}, which is too new for driver {driver}"
                );
                Finding::new(Code::ArchUnsupported, message)
            }
            Compilation::Unknown => {
                let message = format!(
                    "{build} has only PTX for {gpu}, and whether the driver compiles it is unknown"
                );
                return Some(Finding::incomplete(message));
            }
        }
    };
    let carried = match (build.cuda, oldest_gpu) {
        (Some(cuda), Some((major, minor))) if build.code.is_empty() => {
            format!("CUDA {cuda} starts at {major}.{minor}")
        }
        _ => format!(
            "it has {}",
            build
                .code
                .iter()
                .map(Target::to_string)
                .collect::<Vec<_>>()
                .join(" ")
        ),
    };
    // A program's own file need not hold all the code that it runs.
    let provisional = build.kind == Kind::Program;
    Some(Finding {
        provisional,
        ..finding.evidence([whereabouts(build), carried]).help(help)
    })
}

enum Compilation<'a> {
    Works,
    /// The first kernel fails with error 222.
    TooNew {
        driver: &'a str,
        version: PtxVersion,
    },
    Unknown,
}

/// One piece of PTX that the driver compiles is enough, so the oldest decides.
fn compilation<'a>(case: &Case<'a>, build: &Build, ptx: &[&Target]) -> Compilation<'a> {
    // A framework lists its targets without their PTX, which is then that of its CUDA.
    let of_release = build.cuda.and_then(compatibility::ptx_of_release);
    let oldest = ptx
        .iter()
        .filter_map(|target| target.ptx_version.or(of_release))
        .min();
    let (Some(version), Some(driver)) = (oldest, driver::effective(case)) else {
        return Compilation::Unknown;
    };
    match compatibility::branch(driver).and_then(|branch| compatibility::compiles(branch, version))
    {
        Some(true) => Compilation::Works,
        Some(false) => Compilation::TooNew { driver, version },
        None => Compilation::Unknown,
    }
}
