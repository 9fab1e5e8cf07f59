//! Which libcuda a file is: the driver's, the link-time stub, or a build for forward compatibility.

use std::{env, io, path::Path};

use preflight_core::model::software::{DriverLibrary, LIBRARY_PATH};
use serde::Deserialize;

use super::Scene;
use crate::elf::Elf;

pub const SONAME: &str = "libcuda.so.1";

#[derive(Deserialize)]
struct Note {
    driver: Vec<u32>,
}

pub fn identify(scene: &Scene, path: &Path) -> io::Result<DriverLibrary> {
    let view = &scene.view;
    let mut elf = Elf::open_in(view, path)?;
    // A library without section headers shows no .rodata either.
    let is_stub = elf.linking()?.needed.is_empty()
        && elf.section(".text")?.is_some()
        && elf.section(".rodata")?.is_none();
    let note = elf.section(".note.cuda.fwd_compatibility")?;
    let note = note
        .map(|(offset, size)| elf.bytes_at(offset, size.min(4096) as usize))
        .transpose()?
        .unwrap_or_default();
    let json = memchr::memmem::find(&note, b"{\"")
        .map(|at| &note[at..])
        .unwrap_or_default();

    let real = view.real(path)?;
    let version = real
        .file_name()
        .and_then(|name| name.to_str()?.strip_prefix("libcuda.so."));
    let leads_to_it = |folder: &std::path::PathBuf| {
        view.real(&folder.join(SONAME))
            .is_ok_and(|other| other == real)
    };
    let listed = scene
        .environment
        .get(LIBRARY_PATH)
        .into_iter()
        .flat_map(env::split_paths);
    let entries: Vec<_> = listed.filter(leads_to_it).collect();
    let is_drivers = |name: &String| {
        !name.contains(".so")
            || ["libcuda.", "libcudadebugger.", "libnvidia-"]
                .iter()
                .any(|own| name.starts_with(own))
    };
    Ok(DriverLibrary {
        path: path.display().to_string(),
        is_stub,
        version: version
            .filter(|version| version.len() > 4 && version.contains('.'))
            .map(str::to_owned),
        branches: Note::deserialize(&mut serde_json::Deserializer::from_slice(json))
            .ok()
            .map(|note| note.driver),
        stands_alone: entries
            .iter()
            .all(|folder| folder.ends_with("stubs") || view.names(folder).iter().all(is_drivers)),
        entries: entries
            .iter()
            .map(|folder| folder.display().to_string())
            .collect(),
    })
}
