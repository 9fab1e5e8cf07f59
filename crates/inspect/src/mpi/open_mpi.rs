//! Open MPI: from version 5 it speaks PMIx alone, and before that whatever its components do.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use preflight_core::model::{
    environment::Environment,
    mpi::{
        Family, Mpi, Start,
        Start::{Aborts, Solo, Unknown, Works},
    },
};

use super::{library::Library, text};
use crate::{
    elf::{Elf, starts_with_any},
    launch::Launch,
    view::View,
};

/// The parameters that choose among the ways to start.
const STEERING: [&str; 3] = ["pmix", "ess", "schizo"];
const COMPONENT_PATHS: [&str; 2] = ["mca_base_component_path", "mca_component_path"];

pub fn describe(library: &mut Library) -> Result<Mpi, String> {
    let (name, family, [none, pmi2, pmix]) = if library.needs("libopen-rte") {
        (
            "Open MPI 4 or older",
            Family::Orte,
            by_components(&components(library)?),
        )
    } else if library.needs("libpmix") {
        ("Open MPI 5 or newer", Family::OpenMpi, [Solo, Solo, Works])
    } else {
        ("Open MPI", Family::OpenMpi, [Unknown; 3])
    };
    Ok(Mpi {
        name: name.to_owned(),
        family,
        none,
        pmi2,
        pmix,
        ..Mpi::default()
    })
}

fn by_components(components: &[String]) -> [Start; 3] {
    let has = |prefixes: &[&str]| {
        components
            .iter()
            .any(|name| starts_with_any(name.as_ref(), prefixes))
    };
    // Every build has some, so they are where we did not look. Cray's speaks a PMI of its own.
    if components.is_empty() || has(&["cray"]) {
        return [Unknown; 3];
    }
    // s1 reaches PMI-1, which Slurm serves under every type.
    [
        has(&["s1"]),
        has(&["s1", "s2"]),
        has(&["s1", "pmix", "ext"]),
    ]
    .map(|works| if works { Works } else { Aborts })
}

/// The names of the `pmix` components that can load: files in its folders, or symbols where they
/// are built in.
fn components(library: &mut Library) -> Result<Vec<String>, String> {
    let base = library
        .loader
        .load_until(|name| starts_with_any(name, &["libopen-pal"]))?;
    let base = base
        .ok_or("Open MPI's libopen-pal is not found")?
        .path
        .clone();
    let view = library.loader.view.clone();
    let real = view.real(&base).map_err(text)?;
    let home = real.parent().unwrap_or(Path::new("/"));
    refuse_steering(library, home)?;

    let named = |text: &str, suffix: &str| {
        Some(
            text.strip_prefix("mca_pmix_")?
                .strip_suffix(suffix)?
                .to_owned(),
        )
    };
    let built_in = Elf::open_in(&view, &base)
        .and_then(|mut base| base.symbols(|name, _| name.starts_with("mca_pmix_")));
    let mut names: Vec<String> = built_in
        .map_err(text)?
        .iter()
        .filter_map(|symbol| named(symbol, "_component"))
        .collect();

    for folder in component_folders(home, library.environment) {
        for file in view.names(&folder) {
            let Some(name) = named(&file, ".so") else {
                continue;
            };
            // These two need Slurm's libraries, which a node may lack. Open MPI then passes over
            // them.
            if !["s1", "s2"].contains(&name.as_str()) || library.can_open(folder.join(file))? {
                names.push(name);
            }
        }
    }
    Ok(names)
}

/// Here and below, `home` is the folder of its libraries.
pub fn component_folders(home: &Path, environment: &Environment) -> Vec<PathBuf> {
    let named = COMPONENT_PATHS
        .iter()
        .find_map(|name| environment.get(&format!("OMPI_MCA_{name}")));
    if let Some(list) = named {
        return std::env::split_paths(list).collect();
    }
    let own = ["openmpi", "openmpi3", "openmpi/lib/openmpi3"].map(|folder| home.join(folder));
    let of_user = environment
        .get("HOME")
        .map(|home| Path::new(home).join(".openmpi/components"));
    own.into_iter().chain(of_user).collect()
}

/// A line of one of its files of parameters.
pub struct Setting {
    pub name: String,
    pub value: String,
    file: PathBuf,
}

/// The user's come before the site's, which they overrule.
pub fn settings(view: &View, home: &Path, environment: &Environment) -> Vec<Setting> {
    let of_site = if home.starts_with("/usr/lib") {
        "/etc/openmpi".into()
    } else {
        home.with_file_name("etc")
    };
    let of_user = environment
        .get("HOME")
        .map(|home| Path::new(home).join(".openmpi/mca-params.conf"));
    let mut settings = Vec::new();
    for file in of_user
        .into_iter()
        .chain([of_site.join("openmpi-mca-params.conf")])
    {
        let source = view.text_or_empty(&file);
        let lines = source.lines().filter(|line| !line.starts_with('#'));
        for (name, value) in lines.filter_map(|line| line.split_once('=')) {
            settings.push(Setting {
                name: name.trim().to_owned(),
                value: value.trim().to_owned(),
                file: file.clone(),
            });
        }
    }
    settings
}

/// All that its files and variables set, as one text. `None` unless `mpirun` is Open MPI's.
pub fn parameters_of_mpirun(
    view: &View,
    mpirun: &OsStr,
    environment: &Environment,
) -> Option<String> {
    let launch = Launch::read(view, &[mpirun.into(), "true".into()], environment);
    let launcher = launch.launcher.filter(|it| it.is_open_mpi)?;
    let real = view.real(launcher.path.as_ref()).ok()?;
    let home = real.parent()?.with_file_name("lib");
    let of_files = settings(view, &home, environment).into_iter();
    let variables = environment.entries().iter().map(|it| it.to_string_lossy());
    let of_variables = variables
        .filter(|it| it.contains("_MCA_"))
        .map(String::from);
    Some(
        of_files
            .map(|it| it.name + &it.value)
            .chain(of_variables)
            .collect(),
    )
}

fn refuse_steering(library: &mut Library, home: &Path) -> Result<(), String> {
    library.may_be_steered_by(&[
        "OMPI_MCA_pmix",
        "OMPI_MCA_ess",
        "OMPI_MCA_schizo",
        "OMPI_MCA_mca_base_param_files",
    ]);
    for Setting { name, file, .. } in settings(&library.loader.view, home, library.environment) {
        if STEERING.contains(&name.as_str()) || COMPONENT_PATHS.contains(&name.as_str()) {
            return Err(library.unknown(&format!("{} sets {name}", file.display())));
        }
    }
    Ok(())
}
