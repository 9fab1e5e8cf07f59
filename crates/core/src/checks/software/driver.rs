//! Whether the program gets a libcuda that works with the kernel's driver.

use std::path::Path;

use super::{Case, compat, compat::Verdict};
use crate::{
    code::Code,
    model::{
        compatibility::branch,
        finding::Finding,
        software::{Container, DriverLibrary, LIBRARY_PATH, Libcuda},
    },
};

pub fn library(case: &Case) -> Option<Finding> {
    let software = case.software;
    match (&software.container, &software.libcuda) {
        _ if software.holds_gpu => None,
        (
            Some(Container::WithoutDriver {
                runtime,
                on_purpose,
            }),
            _,
        ) => not_brought(case, runtime, *on_purpose),
        (Some(Container::Running), Some(Libcuda::Missing)) => Some(
            Finding::new(
                Code::ContainerNoGpu,
                "a container runs a CUDA program, and has no libcuda.so.1",
            )
            .evidence(
                software
                    .in_use()
                    .map(|build| format!("{build} in the container's {}", build.path)),
            )
            .help(
                "start Apptainer with --nv; for pyxis, set NVIDIA_VISIBLE_DEVICES=all and \
                 NVIDIA_DRIVER_CAPABILITIES=compute,utility",
            ),
        ),
        (_, Some(Libcuda::Missing)) => Some(
            Finding::new(
                Code::LibcudaMissing,
                "the loader finds no libcuda.so.1, so CUDA sees no GPU",
            )
            .evidence(
                case.facts
                    .devices
                    .driver
                    .iter()
                    .map(|driver| format!("the kernel has driver {driver}")),
            )
            .help(
                "ask an admin to install the driver's libraries on this node, and to run ldconfig",
            ),
        ),
        (_, Some(Libcuda::Damaged { path, bytes })) => Some(damaged(case, path, *bytes)),
        (_, Some(Libcuda::Found(library))) if library.is_stub => Some(dropped(
            case,
            library,
            Finding::new(
                Code::LibcudaStub,
                "libcuda.so.1 resolves to the stub that is meant only for linking",
            ),
        )),
        (_, Some(Libcuda::Found(library))) => refused(case, library),
        (_, None) => None,
    }
}

fn damaged(case: &Case, path: &str, bytes: u64) -> Finding {
    let state = if bytes == 0 { "empty" } else { "cut short" };
    let mut folders = case
        .software
        .library_path
        .iter()
        .flat_map(|list| list.split(':'));
    let help = match folders.find(|folder| Path::new(path).parent() == Some(Path::new(folder))) {
        Some(folder) => format!("take {folder} out of {LIBRARY_PATH}"),
        None => "run on another node with --exclude, and ask an admin to install this node's \
                 driver again"
            .to_owned(),
    };
    let message = format!("the driver's library libcuda.so.1 is {state}, so CUDA cannot load");
    Finding::new(Code::LibcudaDamaged, message)
        .evidence([format!("{path} has {bytes} bytes")])
        .help(help)
}

fn not_brought(case: &Case, runtime: &str, on_purpose: bool) -> Option<Finding> {
    let how = if on_purpose {
        "with --no-nv"
    } else {
        "without --nv"
    };
    let variable = if runtime == "singularity" {
        "SINGULARITY_NV"
    } else {
        "APPTAINER_NV"
    };
    let finding = Finding::new(
        Code::ContainerNoGpu,
        format!("{runtime} starts {how}, so the container has no GPU driver"),
    )
    .help("give it --nv, before the image's name")
    .repaired_by((!on_purpose).then(|| (variable, Some("1".to_owned()))));
    // The image may bring a driver of its own.
    (on_purpose || case.facts.variable(variable) != Some("1")).then_some(Finding {
        provisional: true,
        ..finding
    })
}

fn refused(case: &Case, library: &DriverLibrary) -> Option<Finding> {
    let driver = case.facts.devices.driver.as_deref()?;
    let (refused, why) = match compat::judge(case, library) {
        Verdict::NoFault => return None,
        Verdict::RefusesModule(why) => (format!("driver {driver}"), why),
        Verdict::RefusesCard(model) => (
            model,
            format!("a GeForce takes only the libcuda of its own driver, which is {driver}"),
        ),
        Verdict::Unknown(why) => {
            let path = &library.path;
            return Some(Finding::incomplete(format!(
                "whether {path} works with driver {driver} is unknown: {why}"
            )));
        }
    };
    let version = library
        .version
        .as_ref()
        .map_or(String::new(), |version| format!(" {version}"));
    let message = format!(
        "libcuda.so.1 resolves to a compat build{version}, which does not work with {refused}"
    );
    Some(dropped(case, library, Finding::new(Code::LibcudaCompat, message)).evidence([why]))
}

/// Adds the cure of taking the library's folder off the path.
fn dropped(case: &Case, library: &DriverLibrary, finding: Finding) -> Finding {
    let finding = finding.evidence([&library.path]);
    let Some(folder) = library.entries.first() else {
        return finding
            .help("remove that file, or link the program without its folder in the search path");
    };
    if !library.stands_alone {
        return finding.help(format!("remove libcuda.so.1 from {folder}"));
    }
    let entries = case
        .software
        .library_path
        .as_deref()
        .unwrap_or_default()
        .split(':');
    let kept: Vec<&str> = entries
        .filter(|entry| !library.entries.iter().any(|other| other == entry))
        .collect();
    finding
        .help(format!("take {folder} out of {LIBRARY_PATH}"))
        .repaired_by([(LIBRARY_PATH, (!kept.is_empty()).then(|| kept.join(":")))])
}

/// The version whose limits apply: that of a compat library which the kernel accepts, or else the
/// kernel's.
pub fn effective<'a>(case: &Case<'a>) -> Option<&'a str> {
    let kernel = case.facts.devices.driver.as_deref()?;
    let Libcuda::Found(library) = case.software.libcuda.as_ref()? else {
        return Some(kernel);
    };
    if library.is_stub
        || matches!(
            compat::judge(case, library),
            Verdict::RefusesModule(_) | Verdict::RefusesCard(_)
        )
    {
        return Some(kernel);
    }
    // One that was copied under another name may be of any branch that it accepts.
    let may_be_newer = library
        .branches
        .iter()
        .flatten()
        .any(|other| Some(*other) > branch(kernel));
    library
        .version
        .as_deref()
        .or((!may_be_newer).then_some(kernel))
}
