//! Collects the builds of one program. What cannot be read of one is a gap, and the rest is still
//! read.

use std::io;

use preflight_core::model::{
    compatibility,
    compatibility::{OTHER_GPU_PACKAGES, Target},
    software::{Backend, Build, Kind, LIBRARY_PATH, Libcuda, Software, Usage},
};

use super::{Scene, code, libcuda, libraries, runtime};
use crate::{
    elf::Elf,
    python::{Python, activation, frameworks, frameworks::Installed},
};

pub struct Reading<'a> {
    scene: &'a Scene,
    pub software: Software,
}

impl<'a> Reading<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let software = Software {
            library_path: scene.environment.text(LIBRARY_PATH),
            ..Software::default()
        };
        Self { scene, software }
    }

    pub fn finish(mut self) -> Software {
        self.software.unknown.dedup();
        for build in &mut self.software.builds {
            build.code.sort_unstable();
            // Of one target's PTX the oldest stays, which the most drivers compile.
            build.code.dedup_by_key(|target| Target {
                ptx_version: None,
                ..*target
            });
        }
        self.software
    }

    fn or_gap<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result
            .map_err(|gap| self.software.unknown.push(gap.to_string()))
            .ok()
    }

    /// The executable itself, if it carries GPU code or links CUDA.
    pub fn program(&mut self, usage: Usage) -> Result<(), String> {
        let text = |error: io::Error| error.to_string();
        let mut elf = Elf::open_in(&self.scene.view, &self.scene.executable).map_err(text)?;
        let needed = elf.linking().map_err(text)?.needed;
        let needed: Vec<&str> = needed.iter().filter_map(|name| name.to_str()).collect();
        let mut cuda = needed
            .iter()
            .find_map(|name| name.strip_prefix("libcudart.so.")?.parse().ok());
        if cuda.is_none() {
            cuda = runtime::linked_in(&mut elf).map_err(text)?;
        }
        let has_code = elf.section(".nv_fatbin").map_err(text)?.is_some();
        if !has_code && cuda.is_none() && !needed.contains(&libcuda::SONAME) {
            return Ok(());
        }
        let code = code::in_fatbins(&mut elf).map_err(text)?;
        // That section registers the code with a runtime, which is no older than the compiler.
        if cuda.is_none() && elf.section(".nvFatBinSegment").map_err(text)?.is_some() {
            cuda = code
                .iter()
                .filter_map(|target| target.ptx_version)
                .min()
                .and_then(compatibility::release_of_ptx);
        }
        let brings_kernels = |name: &&str| {
            compatibility::is_toolkit_library(name) && !name.starts_with("libcudart.")
        };
        let build = Build {
            path: self.scene.executable.display().to_string(),
            usage,
            backend: Backend::Cuda,
            cuda,
            shows_no_kernels: code.is_empty() && !needed.iter().any(brings_kernels),
            code,
            ..Build::default()
        };
        self.add_with_libraries(
            None,
            Installed {
                build,
                ..Installed::default()
            },
        );
        Ok(())
    }

    /// All that are installed. Only those in `used`, or all in a listing, are read in full.
    pub fn frameworks(&mut self, python: &Python, used: &[Kind], usage: Usage) {
        self.software.interpreter = Some(self.scene.executable.display().to_string());
        for kind in Kind::FRAMEWORKS {
            let is_wanted = self.software.listing || used.contains(&kind);
            let found = frameworks::find(python, kind);
            let found = if is_wanted {
                self.or_gap(found)
            } else {
                found.ok()
            };
            let Some(mut installed) = found.flatten().filter(|_| !self.is_kept_from_gpus(kind))
            else {
                continue;
            };
            installed.build.usage = if used.contains(&kind) {
                usage
            } else {
                Usage::Installed
            };
            if is_wanted && installed.build.backend == Backend::Cuda {
                installed
                    .build
                    .code
                    .extend(self.or_gap(self.code_of(&installed)).unwrap_or_default());
                self.add_with_libraries(Some(python), installed);
            } else {
                self.software.builds.push(installed.build);
            }
        }
        let others = OTHER_GPU_PACKAGES
            .iter()
            .filter(|name| python.holding(name).next().is_some());
        self.software.other_gpu_packages = others.map(|name| (*name).to_owned()).collect();

        let lacks_something = self
            .software
            .builds
            .iter()
            .any(|build| !build.missing.is_empty());
        if lacks_something
            && !activation::is_active(&python.view, &python.prefix, &self.scene.environment)
        {
            let settings = activation::settings(&python.view, &python.prefix);
            let relevant = settings
                .iter()
                .filter(|setting| setting.name == LIBRARY_PATH);
            self.software.skipped_activation =
                relevant.map(activation::Setting::describe).collect();
        }
    }

    /// For a program that may ask for libcuda, although none of its builds is known to.
    pub fn driver_library(&mut self) {
        if self.software.libcuda.is_none() {
            let found = libraries::resolve(self.scene, None, &mut Installed::default()).ok();
            self.software.libcuda = found.filter(|found| *found != Libcuda::Missing);
        }
    }

    fn is_kept_from_gpus(&self, kind: Kind) -> bool {
        let is_cpu = |name: &&str| {
            self.scene
                .environment
                .get(name)
                .is_some_and(|value| value == "cpu")
        };
        kind == Kind::Jax && ["JAX_PLATFORMS", "JAX_PLATFORM_NAME"].iter().any(is_cpu)
    }

    fn code_of(&self, installed: &Installed) -> io::Result<Vec<Target>> {
        let open = |library| Elf::open_in(&self.scene.view, library);
        match (installed.build.kind, &installed.library) {
            (Kind::Torch, Some(library)) => code::in_torch(&mut open(library)?),
            (Kind::Onnxruntime, Some(library)) => code::in_fatbins(&mut open(library)?),
            _ => Ok(Vec::new()),
        }
    }

    fn add_with_libraries(&mut self, python: Option<&Python>, mut installed: Installed) {
        let found = libraries::resolve(self.scene, python, &mut installed);
        let found = self.or_gap(found);
        self.software.libcuda = self.software.libcuda.take().or(found);
        self.software.builds.push(installed.build);
    }
}
