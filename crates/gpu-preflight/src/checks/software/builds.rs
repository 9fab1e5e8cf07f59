//! Whether a build suits the driver and the GPU.

use wire::code::Code;

use super::{Case, driver, whereabouts};
use crate::{
    checks::ownership::Ownership,
    model::{
        compatibility::{self, Capability, Target},
        devices::Card,
        finding::Finding,
        software::{Backend, Build, Kind, Usage},
    },
};

pub fn cpu_only(case: &Case) -> Option<Finding> {
    let software = case.software;
    let build = software.in_use().next().filter(|_| software.in_use().all(|build| build.backend == Backend::Cpu))?;
    let is_in_doubt = match build.usage {
        // The script's own modules may import something else.
        Usage::Named => software.has_idle_rival(),
        Usage::Loaded => software.libcuda.is_some() || software.holds_gpu,
        Usage::Installed => false,
    };
    let cure = match build.kind {
        Kind::Jax => "install jax[cuda12] or jax[cuda13]".to_owned(),
        Kind::Onnxruntime => "install onnxruntime-gpu in its place".to_owned(),
        kind => {
            format!("install a CUDA build of {}; conda on a login node needs CONDA_OVERRIDE_CUDA for that", kind.name())
        }
    };
    let finding = Finding::new(Code::FrameworkCpuOnly, format!("{build} is a CPU build, so it will not use the GPU"));
    (!is_in_doubt).then(|| finding.evidence(software.in_use().map(whereabouts)).help(cure))
}

pub fn too_old(case: &Case, build: &Build) -> Option<Finding> {
    let (cuda, driver) = (build.cuda?, driver::effective(case)?);
    let Some(floor) = compatibility::floor(cuda) else {
        return Some(Finding::incomplete(format!("{build} is built for CUDA {cuda}, whose driver is not known")));
    };
    let branch = compatibility::branch(driver).filter(|branch| *branch < floor)?;
    let ceiling = compatibility::ceiling(branch);
    let needed = if cuda.0 > 10 { cuda.0.to_string() } else { cuda.to_string() };
    let limit = ceiling.map_or("is older".to_owned(), |ceiling| format!("stops at {ceiling}"));
    let older = ceiling.map_or("an older".to_owned(), |ceiling| format!("a CUDA {}", ceiling.0));
    Some(
        Finding::new(Code::DriverTooOld, format!("{build} needs CUDA {needed}, and driver {driver} {limit}"))
            .evidence([whereabouts(build)])
            .help(format!(
                "install {older} build of {}, or use a node with driver {floor} or newer",
                build.kind.name()
            )),
    )
}

pub fn architecture(case: &Case, build: &Build) -> Option<Finding> {
    let oldest = build.cuda.and_then(compatibility::oldest_gpu);
    if build.code.is_empty() && oldest.is_none() {
        return None;
    }
    let is_usable =
        |card: &&Card| !matches!(case.ownership, Ownership::Own { step, .. } if !step.contains(&card.minor));
    let cards = case.facts.reachable_cards().unwrap_or_default().into_iter().filter(is_usable);
    let gpus: Option<Vec<(&Card, Capability)>> = cards.map(|card| Some((card, card.capability?))).collect();
    let Some(gpus @ [(card, (major, minor)), ..]) = gpus.as_deref() else {
        return Some(Finding::incomplete(format!(
            "whether {build} suits the GPU is unknown: its compute capability was not read"
        )));
    };
    // Among different cards, the program may choose the one that suits it.
    let has = |ptx: bool| {
        build.code.iter().any(|target| target.ptx == ptx && gpus.iter().any(|(_, gpu)| target.runs_on(*gpu)))
    };
    if has(false) || (build.code.is_empty() && gpus.iter().any(|(_, gpu)| Some(*gpu) >= oldest)) {
        return None;
    }
    let gpu = format!("{} (compute capability {major}.{minor})", card.model.as_deref().unwrap_or("this GPU"));
    let carried = match (build.cuda, oldest) {
        (Some(cuda), Some((major, minor))) if build.code.is_empty() => format!("CUDA {cuda} starts at {major}.{minor}"),
        _ => format!("it has {}", build.code.iter().map(Target::to_string).collect::<Vec<_>>().join(" ")),
    };
    let ceiling = driver::effective(case).and_then(compatibility::branch).and_then(compatibility::ceiling);
    let finding = match ceiling.filter(|ceiling| build.cuda > Some(*ceiling)) {
        _ if !has(true) => Finding::new(Code::ArchUnsupported, format!("{build} has no code for {gpu}")),
        Some(ceiling) => Finding::new(
            Code::ArchUnsupported,
            format!("{build} has only PTX for {gpu}, and the driver compiles none newer than CUDA {ceiling}'s"),
        ),
        None => Finding::new(
            Code::ArchJit,
            format!("{build} has only PTX for {gpu}, which can take minutes to compile at first use"),
        ),
    };
    let help = format!("use a build that has sm_{major}{minor}, or ask for another type of GPU");
    // A program's own file need not hold all the code that it runs.
    Some(Finding {
        provisional: build.kind == Kind::Program,
        ..finding.evidence([whereabouts(build), carried]).help(help)
    })
}
