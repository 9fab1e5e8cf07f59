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

pub fn missing(case: &Case, build: &Build) -> Option<Finding> {
    if build.missing.is_empty() {
        return None;
    }
    if let Some(finding) = build.missing.iter().find_map(|it| foreign_cudnn(build, it)) {
        return Some(finding);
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
    let mut folders: Vec<String> = Vec::new();
    let mut nowhere = Vec::new();
    for missing in &build.missing {
        let copy = missing.nearest.as_ref().filter(|_| is_exact(missing));
        match copy.and_then(|copy| Path::new(copy).parent()?.to_str()) {
            Some(folder) if folders.iter().any(|other| other == folder) => {}
            Some(folder) => folders.push(folder.to_owned()),
            None => nowhere.push(missing.soname.as_str()),
        }
    }
    let help = if !activation.is_empty() {
        format!(
            "activate the environment first, or set {LIBRARY_PATH} under \"env\" in kernel.json"
        )
    } else if !nowhere.is_empty() {
        format!(
            "load the module, or install the package, that has exactly {}",
            nowhere.join(", ")
        )
    } else {
        putting_first(if build.own_folders.is_empty() {
            &folders
        } else {
            &build.own_folders
        })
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
            "unload the module that brings it, or {}",
            putting_first(std::slice::from_ref(&folder))
        ))
        .repaired_by(first_on_path(case, &[folder])),
    )
}

fn foreign_cudnn(build: &Build, missing: &Missing) -> Option<Finding> {
    let (cudnn, cuda) = (missing.for_foreign_cudnn.as_ref()?, build.cuda?);
    let (_, major) = missing.soname.rsplit_once('.')?;
    let message = format!("{build} is built for CUDA {cuda}, and gets a cuDNN for CUDA {major}");
    Some(
        Finding::new(Code::LibraryMissing, message)
            .evidence([
                format!("{cudnn} needs {}", missing.soname),
                whereabouts(build),
            ])
            .help(format!(
                "load or install the cuDNN that is built for CUDA {}",
                cuda.0
            )),
    )
}

/// A line for the job's script. The wheels' many folders are given as one pattern.
fn putting_first(folders: &[String]) -> String {
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let wheels = folders
        .first()
        .and_then(|folder| folder.rsplit_once("/nvidia/"));
    let first = match wheels {
        Some((site, _)) if folders.len() > 1 => {
            format!("$(printf %s: {}/nvidia/*/lib)", quoted(site))
        }
        _ => quoted(&folders.join(":")) + ":",
    };
    format!("run `export {LIBRARY_PATH}={first}${LIBRARY_PATH}` first")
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
