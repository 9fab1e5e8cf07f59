//! Where a Python will find its modules, worked out from its files as its `site` module does.

pub mod activation;
pub mod exports;
pub mod frameworks;
pub mod imports;
mod installation;
pub mod invocation;
pub mod r;
pub mod script;
#[cfg(test)]
mod tests;

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use nix::unistd::{User, getuid};
use preflight_core::model::{environment::Environment, software::Kind};

use self::{
    installation::Installation,
    invocation::{Invocation, Source},
};
use crate::view::View;

/// A folder on Python's path.
#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// Sorted.
    pub names: Vec<String>,
}

impl Folder {
    pub fn holds(&self, name: &str) -> bool {
        self.names
            .binary_search_by(|other| other.as_str().cmp(name))
            .is_ok()
    }
}

#[derive(Clone)]
pub struct Python {
    pub view: View,
    /// The venv or conda environment, or else the system's prefix.
    pub prefix: PathBuf,
    /// The venv, the user's base and the installation, as far as it uses them.
    pub prefixes: Vec<PathBuf>,
    /// As `sys.path`, without the standard library.
    pub folders: Vec<Folder>,
    /// What the names of its extension modules hold, such as `cpython-311`.
    tag: String,
}

pub fn is_python(executable: &Path) -> bool {
    let rest = executable
        .file_name()
        .and_then(|name| name.to_str()?.strip_prefix("python"));
    rest.is_some_and(|rest| {
        rest.bytes()
            .all(|byte| byte.is_ascii_digit() || b".tm".contains(&byte))
    })
}

/// The prefix of a program in `PREFIX/bin`.
pub fn prefix_of(executable: &Path) -> PathBuf {
    executable
        .ancestors()
        .nth(2)
        .unwrap_or(Path::new(""))
        .to_owned()
}

/// Where `pip install --user` puts things. Without `HOME`, Python asks the user database.
pub fn user_base(environment: &Environment) -> Option<PathBuf> {
    if let Some(base) = environment
        .get("PYTHONUSERBASE")
        .filter(|base| !base.is_empty())
    {
        return Some(base.into());
    }
    let home = match environment.get("HOME") {
        Some(home) => Path::new("/").join(home),
        None => User::from_uid(getuid()).ok()??.dir,
    };
    Some(home.join(".local"))
}

/// The value of `key` in the text of a pyvenv.cfg.
fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim())
}

impl Python {
    /// For a process of which only its loaded packages tell where it looks. `site` is the folder of
    /// one, `PREFIX/lib/pythonX.Y/site-packages`.
    pub fn embedded(view: &View, site: &Path) -> Self {
        let prefix = site.ancestors().nth(3).unwrap_or(site).to_owned();
        Self {
            view: view.clone(),
            prefix,
            prefixes: Vec::new(),
            folders: Vec::new(),
            tag: String::new(),
        }
    }

    pub fn of(
        view: &View,
        executable: &Path,
        how: &Invocation,
        environment: &Environment,
    ) -> Result<Self, String> {
        let variable = |name: &str| {
            environment
                .get(name)
                .filter(|value| !value.is_empty() && !how.ignores_variables)
        };
        let real = view
            .real(executable)
            .map_err(|error| format!("{}: {error}", executable.display()))?;
        let own_prefix = prefix_of(&view.absolute(executable));
        let venv = view.text(&own_prefix.join("pyvenv.cfg"))?;
        let home = venv.as_deref().and_then(|text| setting(text, "home"));
        let base = match (variable("PYTHONHOME"), home) {
            (Some(list), _) => env::split_paths(list).next().unwrap_or_default(),
            // A venv made with --copies has no link to follow.
            (None, Some(home)) if view.exists(&prefix_of(&real).join("pyvenv.cfg")) => {
                Installation::prefix_of_home(home)
            }
            _ => prefix_of(&real),
        };
        // Such a copy can lack a version in its name, and the system can have several.
        let stated = venv
            .as_deref()
            .and_then(|text| setting(text, "version").or(setting(text, "version_info")));
        let named = match stated {
            Some(version)
                if !real
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().contains(&b'.')) =>
            {
                real.with_file_name(format!(
                    "python{}",
                    version.split('.').take(2).collect::<Vec<_>>().join(".")
                ))
            }
            _ => real,
        };
        let installation = Installation::at(view, &named, base);
        let installation = installation
            .ok_or_else(|| format!("the version of {} is unknown", executable.display()))?;

        let prefix = if venv.is_some() {
            own_prefix
        } else {
            installation.prefix.clone()
        };
        let mut python = Self {
            view: view.clone(),
            prefix: view.real(&prefix).unwrap_or(prefix),
            prefixes: Vec::new(),
            folders: Vec::new(),
            tag: format!(
                "c{}",
                installation
                    .version
                    .replace("python", "python-")
                    .replace('.', "")
            ),
        };
        if !(how.safe_path
            || (variable("PYTHONSAFEPATH").is_some() && installation.is_at_least(11)))
        {
            python.add_first_folder(&how.source);
        }
        for folder in variable("PYTHONPATH")
            .into_iter()
            .flat_map(env::split_paths)
        {
            python.add(&folder);
        }
        if how.no_site {
            return Ok(python);
        }
        let in_venv = venv.is_some();
        if in_venv {
            python.add_prefix(&installation, python.prefix.clone(), in_venv);
        }
        let sees_system = venv
            .as_deref()
            .and_then(|text| setting(text, "include-system-site-packages"));
        if sees_system.is_some_and(|value| !value.eq_ignore_ascii_case("true")) {
            return Ok(python);
        }
        let has_user_site = !how.no_user_site && variable("PYTHONNOUSERSITE").is_none();
        if has_user_site && let Some(base) = user_base(environment) {
            python.add_site(
                &base
                    .join("lib")
                    .join(&installation.version)
                    .join("site-packages"),
            );
            python.prefixes.push(base);
        }
        for prefix in installation.system_prefixes(has_user_site) {
            python.add_prefix(&installation, prefix, in_venv);
        }
        Ok(python)
    }

    /// For a script that is a link, Python takes the folder of the file that it leads to.
    fn add_first_folder(&mut self, source: &Source) {
        match source {
            Source::Script(script) => {
                if let Some(folder) = self
                    .view
                    .real(script)
                    .ok()
                    .as_deref()
                    .and_then(Path::parent)
                {
                    self.add(folder);
                }
            }
            _ => self.add(Path::new("")),
        }
    }

    fn add_prefix(&mut self, installation: &Installation, prefix: PathBuf, in_venv: bool) {
        for folder in installation.site_folders(&prefix, in_venv) {
            self.add_site(&folder);
        }
        self.prefixes.push(prefix);
    }

    /// The folder, and those that its .pth files name.
    fn add_site(&mut self, site: &Path) {
        let at = self.folders.len();
        self.add(site);
        let names = self
            .folders
            .get(at)
            .into_iter()
            .flat_map(|folder| &folder.names);
        let files = names.filter(|name| name.ends_with(".pth") && !name.starts_with('.'));
        let texts: Vec<String> = files
            .map(|name| self.view.text_or_empty(&site.join(name)))
            .collect();
        for line in texts
            .iter()
            .flat_map(|text| text.lines())
            .map(str::trim_end)
        {
            if !(line.is_empty() || line.starts_with('#') || line.starts_with("import ")) {
                self.add(&site.join(line));
            }
        }
    }

    fn add(&mut self, folder: &Path) {
        let Ok(path) = self.view.real(&Path::new(".").join(folder)) else {
            return;
        };
        if !self.folders.iter().any(|other| other.path == path) {
            self.folders.push(Folder {
                names: self.view.names(&path),
                path,
            });
        }
    }

    /// Makes the first copy of `kind` the one whose `library` a process has loaded from `site`.
    pub fn prefer(&mut self, kind: Kind, site: &Path, library: &Path) {
        // /proc names the file behind a link, and uv can install each file as a link to its cache.
        let inside = library.strip_prefix(site).unwrap_or(library);
        let leads_to_it = |folder: &&Folder| {
            self.view
                .real(&folder.path.join(inside))
                .is_ok_and(|real| real == library)
        };
        let site = self
            .holding(kind.name())
            .find(leads_to_it)
            .map_or(site, |folder| &folder.path)
            .to_owned();
        self.add(&site);
        for earlier in self
            .folders
            .iter_mut()
            .take_while(|folder| folder.path != site)
        {
            earlier.names.retain(|name| name != kind.name());
        }
    }

    /// The folders that hold `name`, in order.
    pub fn holding(&self, name: &str) -> impl Iterator<Item = &Folder> {
        self.folders.iter().filter(move |folder| folder.holds(name))
    }

    /// The file that `import name` ends in: an extension, a source file or a package's
    /// `__init__.py`.
    pub fn module(&self, name: &str) -> Option<PathBuf> {
        let top = name.split('.').next()?;
        let may_hold = |folder: &&Folder| {
            folder
                .names
                .iter()
                .any(|name| name.split('.').next() == Some(top))
        };
        let home = self
            .folders
            .iter()
            .filter(may_hold)
            .find(|folder| self.module_at(&folder.path.join(top)).is_some())?;
        self.module_at(&home.path.join(name.replace('.', "/")))
    }

    /// The source that `-m name` runs.
    pub fn main_of(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().find_map(|folder| {
            let stem = folder.path.join(name.replace('.', "/"));
            [stem.join("__main__.py"), stem.with_extension("py")]
                .into_iter()
                .find(|file| self.view.is_file(file))
        })
    }

    fn module_at(&self, stem: &Path) -> Option<PathBuf> {
        let package = stem.join("__init__.py");
        if self.view.is_file(&package) {
            return Some(package);
        }
        self.file(stem, &["abi3.so", "so", "py"])
    }

    /// `stem` with this interpreter's own ending for extensions, or else with one of `endings`.
    pub fn file(&self, stem: &Path, endings: &[&str]) -> Option<PathBuf> {
        let own = format!("{}-{}-linux-gnu.so", self.tag, env::consts::ARCH);
        let with =
            |ending: &str| PathBuf::from([stem.as_os_str(), ending.as_ref()].join(OsStr::new(".")));
        [own.as_str()]
            .iter()
            .chain(endings)
            .map(|ending| with(ending))
            .find(|file| self.view.is_file(file))
    }

    /// Where NVIDIA's wheels keep their libraries.
    pub fn cuda_folders(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for site in self.holding("nvidia") {
            let nvidia = site.path.join("nvidia");
            folders.extend(
                self.view
                    .names(&nvidia)
                    .into_iter()
                    .map(|name| nvidia.join(name).join("lib")),
            );
        }
        folders.retain(|folder| self.view.exists(folder));
        folders
    }
}
