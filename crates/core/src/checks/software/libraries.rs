//! Whether a build gets the CUDA libraries that it needs.

use std::path::Path;

use super::{Case, whereabouts};
use crate::{
    code::Code,
    model::{
        finding::{Edit, Finding},
        software::{Build, LIBRARY_PATH, Missing},
    },
};

const THROUGH_RUN: &str = "start the program with `gpu-preflight run --`, which puts the \
                           environment's own libraries first";

pub fn missing(case: &Case, build: &Build) -> Option<Finding> {
    if build.missing.is_empty() {
        return None;
    }
    let sonames: Vec<&str> = build
        .missing
        .iter()
        .map(|missing| missing.soname.as_str())
        .collect();
    let is_exact = |missing: &Missing| {
        missing
            .nearest
            .as_ref()
            .is_some_and(|path| Path::new(path).ends_with(&missing.soname))
    };
    let nearest = build.missing.iter().filter_map(|missing| {
        let remark = if is_exact(missing) {
            "where the loader does not look"
        } else {
            "which is another version"
        };
        Some(format!("{}, {remark}", missing.nearest.as_ref()?))
    });
    let optional = build
        .optional
        .iter()
        .map(|name| format!("{name} is optional, so a warning about it is not the cause"));
    let activation = &case.software.skipped_activation;
    let folder = build.missing.iter().find(|missing| is_exact(missing));
    let help = match folder.and_then(|missing| Path::new(missing.nearest.as_ref()?).parent()) {
        _ if !activation.is_empty() => {
            format!(
                "activate the environment first, or set {LIBRARY_PATH} under \"env\" in \
                 kernel.json"
            )
        }
        _ if !build.own_folders.is_empty() => THROUGH_RUN.to_owned(),
        Some(folder) => format!("add {} to {LIBRARY_PATH}", folder.display()),
        None => {
            "load the module, or install the package, that has exactly those versions".to_owned()
        }
    };
    let built_for = build
        .cuda
        .map_or(String::new(), |cuda| format!(", built for CUDA {cuda},"));
    Some(
        Finding::new(
            Code::LibraryMissing,
            format!("{build}{built_for} cannot load {}", sonames.join(", ")),
        )
        .evidence(
            [whereabouts(build)]
                .into_iter()
                .chain(nearest.take(2))
                .chain(optional),
        )
        .evidence(activation)
        .help(help)
        .repaired_by(first_on_path(case, &build.own_folders)),
    )
}

pub fn shadowed(case: &Case, build: &Build) -> Option<Finding> {
    let shadowed = build.shadowed.as_ref()?;
    let folder = Path::new(&shadowed.own).parent()?.display().to_string();
    Some(
        Finding::new(
            Code::LibraryShadowed,
            format!(
                "{build} gets {}, which is older than its own",
                shadowed.winner
            ),
        )
        .evidence([
            shadowed.proof.clone(),
            format!("its own is {}", shadowed.own),
        ])
        .help(format!(
            "unload the module that brings it, or {THROUGH_RUN}"
        ))
        .repaired_by(first_on_path(case, &[folder])),
    )
}

fn first_on_path(case: &Case, folders: &[String]) -> Option<Edit> {
    let rest = case
        .software
        .library_path
        .iter()
        .filter(|path| !path.is_empty());
    let path: Vec<&str> = folders.iter().chain(rest).map(String::as_str).collect();
    (!folders.is_empty()).then(|| (LIBRARY_PATH, Some(path.join(":"))))
}
