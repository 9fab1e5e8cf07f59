//! How each framework was built, read from the files that it installs.

use std::path::{Path, PathBuf};

use preflight_core::model::{
    compatibility,
    compatibility::{TORCH_GUARDS_ITS_LIBRARIES, Target},
    software::{Backend, Build, Kind, Release},
};

use super::{Folder, Python};

/// A build, and where to learn the rest of it.
#[derive(Default)]
pub struct Installed {
    pub build: Build,
    /// The library that links or opens CUDA's.
    pub library: Option<PathBuf>,
    /// The module through which Python loads that library, if its search path counts too.
    pub extension: Option<PathBuf>,
    /// The sonames that it opens by itself.
    pub opened: Vec<String>,
    /// It finds NVIDIA's wheels where the loader would not.
    pub finds_wheels: bool,
    /// It keeps other copies of its libraries from winning.
    pub guards_libraries: bool,
}

/// The copy of `kind` that Python will import.
pub fn find(python: &Python, kind: Kind) -> Result<Option<Installed>, String> {
    let is_package = |folder: &&Folder| {
        python
            .view
            .exists(&folder.path.join(kind.name()).join("__init__.py"))
    };
    let mut copies = python.holding(kind.name()).filter(is_package);
    let Some(site) = copies.next() else {
        return Ok(None);
    };
    let path = site.path.join(kind.name());
    let build = Build {
        kind,
        version: version(site, kind),
        path: path.display().to_string(),
        hides: copies
            .next()
            .map(|other| other.path.join(kind.name()).display().to_string()),
        ..Build::default()
    };
    let package = Package { python, site, path };
    let mut installed = Installed {
        build,
        ..Installed::default()
    };
    match kind {
        Kind::Torch => package.torch(&mut installed)?,
        Kind::Tensorflow => package.tensorflow(&mut installed)?,
        Kind::Jax => package.jax(&mut installed),
        Kind::Cupy => package.cupy(&mut installed)?,
        Kind::Onnxruntime => package.onnxruntime(&mut installed)?,
        Kind::Program => {}
    }
    Ok(Some(installed))
}

/// From a name such as `tensorflow_cpu-2.18.0.dist-info`.
fn version(site: &Folder, kind: Kind) -> Option<String> {
    site.names.iter().find_map(|name| {
        let (variant, version) = name
            .strip_suffix(".dist-info")?
            .strip_prefix(kind.name())?
            .split_once('-')?;
        let is_own = matches!(variant, "" | "_cpu" | "_gpu")
            || (kind == Kind::Cupy && variant.starts_with("_cuda"));
        if is_own { release_of(version) } else { None }
    })
}

/// The numbers that a version starts with, and a mark such as `rc1` or `.dev2`. What follows those
/// is free text.
fn release_of(version: &str) -> Option<String> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut rest = version
        .strip_prefix(|first: char| first.is_ascii_digit())?
        .trim_start_matches(is_numeric);
    for mark in ["a", "b", "rc", "post", "dev"] {
        if let Some(number) = rest.strip_prefix(mark)
            && number.starts_with(|first: char| first.is_ascii_digit())
        {
            rest = number.trim_start_matches(is_numeric);
        }
    }
    Some(version.strip_suffix(rest)?.trim_end_matches('.').to_owned())
}

struct Package<'a> {
    python: &'a Python,
    site: &'a Folder,
    path: PathBuf,
}

impl Package<'_> {
    fn read(&self, file: impl AsRef<Path>) -> Result<String, String> {
        Ok(self
            .python
            .view
            .text(&self.path.join(file))?
            .unwrap_or_default())
    }

    fn file(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        Some(self.path.join(name)).filter(|path| self.python.view.exists(path))
    }

    fn torch(
        &self,
        Installed {
            build,
            library,
            extension,
            finds_wheels,
            guards_libraries,
            ..
        }: &mut Installed,
    ) -> Result<(), String> {
        let text = self.read("version.py")?;
        let version = field(&text, "__version__").and_then(release_of);
        build.version = version.clone().or(build.version.take());
        build.cuda = field(&text, "cuda").and_then(|cuda| cuda.parse().ok());
        let is_other = ["hip", "xpu"]
            .iter()
            .any(|name| field(&text, name).is_some_and(|value| value != "None"));
        build.backend = match field(&text, "cuda") {
            _ if build.cuda.is_some() => Backend::Cuda,
            Some("None") if !is_other && !self.site.holds("torch_xla") => Backend::Cpu,
            _ => Backend::Other,
        };
        *library = Some(self.path.join("lib/libtorch_python.so"));
        *extension = self.python.file(&self.path.join("_C"), &["abi3.so", "so"]);
        *finds_wheels = true;
        *guards_libraries =
            version.and_then(|version| version.parse().ok()) >= Some(TORCH_GUARDS_ITS_LIBRARIES);
        Ok(())
    }

    fn tensorflow(
        &self,
        Installed {
            build,
            library,
            opened,
            ..
        }: &mut Installed,
    ) -> Result<(), String> {
        // 1.15 and 2.0 keep their files beside the package.
        let home = Path::new(if self.site.holds("tensorflow_core") {
            "../tensorflow_core"
        } else {
            ""
        });
        let info = self.read(home.join("python/platform/build_info.py"))?;
        build.backend = match (field(&info, "is_cuda_build"), field(&info, "is_rocm_build")) {
            (Some("True"), _) => Backend::Cuda,
            (Some("False"), None | Some("False")) if !self.site.holds("tensorflow-plugins") => {
                Backend::Cpu
            }
            _ => Backend::Other,
        };
        if build.backend != Backend::Cuda {
            return Ok(());
        }
        // From 2.22, only a header has the versions.
        let header =
            self.read(home.join("include/external/local_config_cuda/cuda/cuda/cuda_config.h"))?;
        let defined = |name: &str| {
            let value = header
                .lines()
                .find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name));
            value.map(|value| value.trim().trim_matches('"'))
        };
        let version = |name: &str, defined_as: &str| {
            field(&info, name)
                .or(field(&info, &format!("{name}_number")))
                .or(defined(defined_as))?
                .parse()
                .ok()
        };
        build.cuda = version("cuda_version", "TF_CUDA_VERSION");
        let cudnn: Option<Release> = version("cudnn_version", "TF_CUDNN_VERSION");
        let words = field(&info, "cuda_compute_capabilities")
            .unwrap_or_default()
            .split([',', ' ', '\'', '"']);
        // Its compute_90 means both kinds of code.
        build.code = words
            .filter_map(Target::parse)
            .flat_map(|target| {
                [
                    Target {
                        ptx: false,
                        ..target
                    },
                    target,
                ]
            })
            .collect();
        build.optional.extend(
            (field(&info, "is_tensorrt_build") == Some("True")).then(|| "libnvinfer".to_owned()),
        );
        *library = [2, 1]
            .iter()
            .find_map(|major| self.file(home.join(format!("libtensorflow_framework.so.{major}"))));
        *opened = build
            .cuda
            .and_then(compatibility::opened_libraries)
            .unwrap_or_default();
        opened.extend(cudnn.map(|Release(major, _)| format!("libcudnn.so.{major}")));
        Ok(())
    }

    fn jax(
        &self,
        Installed {
            build,
            library,
            opened,
            finds_wheels,
            ..
        }: &mut Installed,
    ) {
        let inside = |folder: &Folder| {
            let plugins = folder.path.join("jax_plugins");
            self.python
                .view
                .names(&plugins)
                .into_iter()
                .map(move |name| (plugins.join(&name), name))
        };
        let plugins: Vec<(PathBuf, String)> = self
            .python
            .holding("jax_plugins")
            .flat_map(inside)
            .collect();
        let cuda: Vec<_> = plugins
            .iter()
            .filter_map(|(path, name)| Some((path, name.strip_prefix("xla_cuda")?)))
            .collect();
        // Before the plugins, jaxlib itself came in a CUDA build.
        let is_built_in = self
            .python
            .holding("jaxlib")
            .any(|site| self.python.view.exists(&site.path.join("jaxlib/cuda")));
        if let [(plugin, major)] = cuda[..] {
            build.backend = Backend::Cuda;
            build.cuda = major.parse().ok();
            *library = self.file(plugin.join("xla_cuda_plugin.so"));
            *opened = build
                .cuda
                .and_then(compatibility::opened_libraries)
                .unwrap_or_default();
            *finds_wheels = true;
        } else if plugins.is_empty() && !is_built_in {
            build.backend = Backend::Cpu;
        }
    }

    /// It compiles its own code, and looks for each library at its first use, by rules of its own.
    fn cupy(&self, Installed { build, .. }: &mut Installed) -> Result<(), String> {
        build.cuda =
            field(&self.read(".data/_wheel.json")?, "cuda").and_then(|cuda| cuda.parse().ok());
        build.backend = if build.cuda.is_some() {
            Backend::Cuda
        } else {
            Backend::Other
        };
        Ok(())
    }

    fn onnxruntime(
        &self,
        Installed {
            build,
            library,
            finds_wheels,
            guards_libraries,
            ..
        }: &mut Installed,
    ) -> Result<(), String> {
        let info = self.read("capi/build_and_package_info.py")?;
        build.cuda = field(&info, "cuda_version").and_then(|cuda| cuda.parse().ok());
        *library = self.file("capi/libonnxruntime_providers_cuda.so");
        let providers = self.python.view.names(&self.path.join("capi"));
        let is_provider =
            |name: &&String| name.contains("_providers_") && !name.contains("_shared");
        build.backend = match providers.iter().find(is_provider) {
            _ if library.is_some() => Backend::Cuda,
            None if !providers.is_empty() => Backend::Cpu,
            _ => Backend::Other,
        };
        // Through preload_dlls, which the program may call at any time.
        (*finds_wheels, *guards_libraries) = (true, true);
        Ok(())
    }
}

/// The literal given for `name` in an assignment, a pair or a dictionary, without its quotes or
/// brackets.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let assigned = text.lines().find_map(|line| {
        let (target, value) = line.split_once('=')?;
        (target.split(':').next()?.trim() == name).then_some(value)
    });
    let keys = || {
        [
            format!("('{name}',"),
            format!("'{name}':"),
            format!("\"{name}\":"),
        ]
    };
    let value = assigned
        .or_else(|| {
            keys()
                .iter()
                .find_map(|key| Some(text.split_once(key.as_str())?.1))
        })?
        .trim_start();
    match value.chars().next()? {
        quote @ ('\'' | '"') => value[1..].split(quote).next(),
        '[' => value[1..].split(']').next(),
        _ => value
            .split(|at: char| !at.is_ascii_alphanumeric() && at != '.')
            .next(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_cut_where_free_text_starts() {
        for (version, release) in [
            ("2.4.0+cu124", "2.4.0"),
            ("2.6.0a0+git1234", "2.6.0a0"),
            ("2.19.0rc1.dev20250101", "2.19.0rc1.dev20250101"),
            ("2.4.0.built with a token", "2.4.0"),
        ] {
            assert_eq!(release_of(version).as_deref(), Some(release));
        }
        assert_eq!(release_of("mine"), None);
    }

    #[test]
    fn a_field_is_read_in_each_form_that_the_frameworks_write() {
        for text in [
            "__all__ = ['cuda', 'hip']\r\ncuda: Optional[str] = '12.4'\r\n",
            "cuda_x = 1\ncuda = \"12.4\"",
            "info = OrderedDict([('is_cuda', True), ('cuda', '12.4')])",
            "{\"cuda\": \"12.4\", \"a\": 1}",
        ] {
            assert_eq!(field(text, "cuda"), Some("12.4"), "{text}");
        }
        assert_eq!(field("x = [('cuda', False)]", "cuda"), Some("False"));
        assert_eq!(field("cuda =", "cuda"), None);
    }
}
