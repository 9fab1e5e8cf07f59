//! Whether a build is for CUDA at all, and for a release that the driver runs.

use super::{Case, driver, whereabouts};
use crate::{
    code::Code,
    model::{
        compatibility,
        finding::Finding,
        software::{Backend, Build, Kind, Release, Usage},
    },
};

pub(super) fn cpu_only(case: &Case) -> Option<Finding> {
    let software = case.software;
    let build = software
        .in_use()
        .next()
        .filter(|_| software.in_use().all(|build| build.backend == Backend::Cpu))?;
    let is_in_doubt = match build.usage {
        // The script's own modules may import something else.
        Usage::Named => software.has_idle_rival(),
        Usage::Loaded => software.libcuda.is_some() || software.holds_gpu,
        Usage::Installed => false,
    };
    let cure = cure_for_cpu_build(build.kind);
    let finding = Finding::new(
        Code::FrameworkCpuOnly,
        format!("{build} is a CPU build, so it will not use the GPU"),
    );
    (!is_in_doubt).then(|| {
        finding
            .evidence(software.in_use().map(whereabouts))
            .help(cure)
    })
}

pub fn cure_for_cpu_build(kind: Kind) -> String {
    match kind {
        Kind::Jax => "install jax[cuda12] or jax[cuda13]".to_owned(),
        Kind::Onnxruntime => "install onnxruntime-gpu in its place".to_owned(),
        Kind::Program => "use a build that has CUDA support".to_owned(),
        kind => format!(
            "install a CUDA build of {}; conda on a login node needs CONDA_OVERRIDE_CUDA for that",
            kind.name()
        ),
    }
}

pub(super) fn too_old(case: &Case, build: &Build) -> Option<Finding> {
    let (cuda, driver) = (build.cuda?, driver::effective(case)?);
    let Some(floor) = compatibility::floor(cuda) else {
        return Some(Finding::incomplete(format!(
            "{build} is built for CUDA {cuda}, whose driver is not known"
        )));
    };
    if compatibility::numbers(driver)? >= compatibility::numbers(&floor)? {
        return None;
    }
    let ceiling = compatibility::ceiling(compatibility::branch(driver)?);
    let shares_major = ceiling.is_some_and(|ceiling| ceiling.0 == cuda.0);
    let needed = if cuda.0 > 10 && !shares_major {
        cuda.0.to_string()
    } else {
        cuda.to_string()
    };
    let limit = ceiling.map_or("is older".to_owned(), |ceiling| {
        format!("stops at {ceiling}")
    });
    let older = build_for(driver);
    Some(
        Finding::new(
            Code::DriverTooOld,
            format!("{build} needs CUDA {needed}, and driver {driver} {limit}"),
        )
        .evidence([whereabouts(build)])
        .help(format!(
            "install {older} build of {}, or use a node with driver {floor} or newer",
            build.kind.name()
        )),
    )
}

/// The newest builds that `driver` runs, as in "a CUDA 12 build".
pub fn build_for(driver: &str) -> String {
    let Some(ceiling) = compatibility::branch(driver).and_then(compatibility::ceiling) else {
        return "an older".to_owned();
    };
    // Before CUDA 11, and with the first drivers for it, each minor release needs a newer driver.
    let last_minor = Release(ceiling.0, Some(u32::MAX));
    let runs_whole_major = compatibility::floor(last_minor)
        .is_some_and(|floor| compatibility::numbers(driver) >= compatibility::numbers(&floor));
    if runs_whole_major {
        format!("a CUDA {}", ceiling.0)
    } else {
        format!("a CUDA {ceiling}")
    }
}
