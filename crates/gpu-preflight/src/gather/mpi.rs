//! Tells from an MPI library's files how it starts under each of Slurm's PMIs.
//!
//! Names and version numbers do not tell: `libmpi.so.40` spans Open MPI 3 to 6, and `libmpi.so.12` is MPICH or Intel.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{elf::Elf, loader::Loader};
use crate::model::{
    environment::Environment,
    program::{
        Mpi,
        Start::{self, Aborts, Solo, Unknown, Works},
    },
};

/// Each of these changes how a library starts, in ways that its files do not show.
const OVERRIDES: [&str; 5] =
    ["OMPI_MCA_pmix", "OMPI_MCA_ess", "I_MPI_PMI_LIBRARY", "MPIR_CVAR_PMI_VERSION", "LD_PRELOAD"];

fn starts_with_any(name: &OsStr, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
}

fn is_init(symbol: &str) -> bool {
    let name = symbol.trim_end_matches('_').to_ascii_lowercase();
    matches!(name.strip_suffix("_f08").unwrap_or(&name), "mpi_init" | "mpi_init_thread")
}

/// The MPI of a program that calls `MPI_Init` itself. Merely linking MPI, as HDF5's tools do, is no evidence.
pub fn of(program: &mut Elf, needed: &[OsString], environment: &Environment) -> Result<Option<Mpi>, String> {
    let text = |error: io::Error| error.to_string();
    if !needed.iter().any(|name| starts_with_any(name, &["libmpi"]))
        || program.find_import(is_init).map_err(text)?.is_none()
    {
        return Ok(None);
    }
    if let Some(name) = OVERRIDES.iter().find(|name| environment.get(name).is_some_and(|value| !value.is_empty())) {
        return Err(format!("how the MPI of {} starts is unknown, because {name} is set", program.path.display()));
    }
    let mut loader = Loader::start(program, environment)?;
    let Some(library) = loader.load_until(|name| starts_with_any(name, &["libmpi.so", "libmpich.so"]))? else {
        return Err(format!("the MPI library of {} is not found, or of an unknown kind", program.path.display()));
    };
    let (path, needs) = (library.path.clone(), library.linking.needed.clone());
    let needs = |prefix: &str| needs.iter().any(|name| starts_with_any(name, &[prefix]));
    let mut elf = Elf::open(&path).map_err(text)?;

    let (name, [none, pmi2, pmix]) = if elf.section_holds(".dynstr", [b"ompi_mpi_comm_world"]).map_err(text)? != [true]
    {
        let has_outside_pmi = needs("libpmi");
        mpich_family(&mut elf, has_outside_pmi).map_err(text)?
    } else if needs("libopen-rte") {
        ("Open MPI 4 or older", by_components(&components(&mut loader, environment)?))
    } else if needs("libpmix.so") {
        ("Open MPI 5 or newer", [Solo, Solo, Works])
    } else {
        ("Open MPI", [Unknown; 3])
    };
    Ok(Some(Mpi { name: name.to_owned(), library: path.to_string_lossy().into_owned(), none, pmi2, pmix }))
}

/// The mention of `PMIx_Init` proves nothing: several builds have it and cannot use PMIx.
fn mpich_family(library: &mut Elf, has_outside_pmi: bool) -> io::Result<(&'static str, [Start; 3])> {
    let signs: [&[u8]; 4] = [b"I_MPI_PMI_LIBRARY", b"libpmix.so\0", b"PMI_FD\0", b"PMIX_VERSION\0"];
    let [is_intel, can_load_pmix, speaks_pmi, refuses_pmix] = library.section_holds(".rodata", signs)?;
    Ok(if is_intel {
        ("Intel MPI", [Solo, Works, if can_load_pmix { Unknown } else { Solo }])
    } else if speaks_pmi && !has_outside_pmi {
        ("MPICH", [Solo, Works, if refuses_pmix { Aborts } else { Solo }])
    } else {
        ("an MPI library", [Unknown; 3])
    })
}

fn by_components(components: &[String]) -> [Start; 3] {
    let has = |prefixes: &[&str]| components.iter().any(|name| starts_with_any(name.as_ref(), prefixes));
    // Every build has some, so they are where we did not look. Cray's speaks a PMI of its own.
    if components.is_empty() || has(&["cray"]) {
        return [Unknown; 3];
    }
    // s1 reaches PMI-1, which Slurm serves under every type.
    [has(&["s1"]), has(&["s1", "s2"]), has(&["s1", "pmix", "ext"])].map(|works| if works { Works } else { Aborts })
}

/// The names of Open MPI's `pmix` components: files in its folders, or symbols where they are built in.
fn components(loader: &mut Loader, environment: &Environment) -> Result<Vec<String>, String> {
    let base = loader
        .load_until(|name| starts_with_any(name, &["libopen-pal"]))?
        .ok_or("Open MPI's libopen-pal is not found")?;
    let named = |text: &str, suffix: &str| Some(text.strip_prefix("mca_pmix_")?.strip_suffix(suffix)?.to_owned());
    let built_in = Elf::open(&base.path).and_then(|mut base| base.symbols(|name, _| name.starts_with("mca_pmix_")));
    let mut names: Vec<String> =
        built_in.map_err(|error| error.to_string())?.iter().filter_map(|symbol| named(symbol, "_component")).collect();

    let real = fs::canonicalize(&base.path).unwrap_or(base.path.clone());
    let home = real.parent().unwrap_or(Path::new("/"));
    let folders: Vec<PathBuf> = match environment.get("OMPI_MCA_mca_base_component_path") {
        Some(list) => std::env::split_paths(list).collect(),
        None => ["openmpi", "openmpi3", "openmpi/lib/openmpi3"].map(|folder| home.join(folder)).into(),
    };
    let files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    names.extend(files.filter_map(|file| named(file.file_name().to_str()?, ".so")));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gather::testing::Workshop;

    const CALLER: &str = "int MPI_Init(); int main() { MPI_Init(); }";
    const OPEN_MPI: &str = "int ompi_mpi_comm_world; int MPI_Init() {}";

    fn starts(shop: &Workshop, source: &str, variables: &[&str]) -> Result<Option<[Start; 3]>, String> {
        let mut program =
            Elf::open(&shop.build("main", source, "@/libmpi.so.1 -Wl,--disable-new-dtags,-rpath,@")).unwrap();
        let needed = program.linking().unwrap().needed;
        Ok(of(&mut program, &needed, &Environment::new(variables))?.map(|mpi| [mpi.none, mpi.pmi2, mpi.pmix]))
    }

    #[test]
    fn old_open_mpi_goes_by_its_components() {
        let shop = Workshop::new();
        shop.build("libopen-pal.so.40", "", "");
        shop.build("libopen-rte.so.40", "", "@/libopen-pal.so.40");
        shop.build("libmpi.so.1", OPEN_MPI, "@/libopen-rte.so.40");
        assert_eq!(starts(&shop, CALLER, &[]), Ok(Some([Unknown; 3])));
        shop.build("libopen-pal.so.40", "int mca_pmix_pmix3x_component;", "");
        assert_eq!(starts(&shop, CALLER, &[]), Ok(Some([Aborts, Aborts, Works])));
        shop.write("openmpi/mca_pmix_s2.so", "");
        assert_eq!(starts(&shop, CALLER, &[]), Ok(Some([Aborts, Works, Works])));
        shop.write("openmpi/mca_pmix_s1.so", "");
        assert_eq!(starts(&shop, CALLER, &[]), Ok(Some([Works; 3])));
    }

    #[test]
    fn the_other_builds_go_by_their_strings_and_needs() {
        let shop = Workshop::new();
        shop.build("libpmix.so.2", "", "");
        let with = |strings: &str| format!("const char *signs[] = {{ {strings} }}; int MPI_Init() {{}}");
        for (source, flags, expected) in [
            (OPEN_MPI.to_owned(), "@/libpmix.so.2", [Solo, Solo, Works]),
            (with(r#""PMI_FD", "PMIx_Init""#), "", [Solo, Works, Solo]),
            (with(r#""PMI_FD", "PMIX_VERSION""#), "", [Solo, Works, Aborts]),
            (with(r#""PMI_FD""#), "@/libpmix.so.2", [Unknown; 3]),
            (with(r#""PMI_FD", "I_MPI_PMI_LIBRARY", "libpmix.so""#), "", [Solo, Works, Unknown]),
        ] {
            shop.build("libmpi.so.1", &source, flags);
            assert_eq!(starts(&shop, CALLER, &[]), Ok(Some(expected)), "{source}");
        }
    }

    #[test]
    fn linking_is_no_evidence_and_an_override_withholds_the_verdict() {
        let shop = Workshop::new();
        shop.build("libmpi.so.1", OPEN_MPI, "");
        assert_eq!(starts(&shop, "int main() {}", &[]), Ok(None));
        assert!(starts(&shop, CALLER, &["OMPI_MCA_pmix=s2"]).unwrap_err().contains("OMPI_MCA_pmix is set"));
    }
}
