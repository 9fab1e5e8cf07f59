//! Where a Python will look for its packages, worked out from its files as its `site` module does.

pub mod activation;
mod exports;
pub mod frameworks;
pub mod r;
pub mod script;

use std::{
    env,
    path::{Path, PathBuf},
};

use self::script::Invocation;
use super::root::Root;
use crate::model::{environment::Environment, software::Kind};

/// A folder on Python's path.
pub struct Folder {
    pub path: PathBuf,
    pub names: Vec<String>,
}

impl Folder {
    pub fn holds(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }
}

pub struct Python<'a> {
    pub root: &'a Root,
    /// The venv or conda environment, or else the system's prefix.
    pub prefix: PathBuf,
    /// In the order in which they are searched.
    pub folders: Vec<Folder>,
}

pub fn is_python(executable: &Path) -> bool {
    let rest = executable.file_name().and_then(|name| name.to_str()?.strip_prefix("python"));
    rest.is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || b".tm".contains(&byte)))
}

/// The prefix of a program in `PREFIX/bin`.
pub fn prefix_of(executable: &Path) -> PathBuf {
    executable.ancestors().nth(2).unwrap_or(Path::new("")).to_owned()
}

/// The prefix of a package's folder, `PREFIX/lib/pythonX.Y/site-packages`.
pub fn prefix_of_site(site: &Path) -> PathBuf {
    site.ancestors().nth(3).unwrap_or(site).to_owned()
}

impl<'a> Python<'a> {
    /// For a process of which only its loaded packages tell where it looks.
    pub fn embedded(root: &'a Root, site: &Path) -> Self {
        Self { root, prefix: prefix_of_site(site), folders: Vec::new() }
    }

    pub fn of(root: &'a Root, executable: &Path, how: &Invocation, environment: &Environment) -> Result<Self, String> {
        let variable = |name: &str| environment.get(name).filter(|value| !value.is_empty() && !how.ignores_variables);
        let real = root.real(executable).map_err(|error| format!("{}: {error}", executable.display()))?;
        let venv = root.text(&prefix_of(executable).join("pyvenv.cfg"))?;
        let setting = |key: &str| {
            let mut pairs = venv.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        let home = variable("PYTHONHOME").and_then(|home| env::split_paths(home).next());
        // A venv made with --copies has no link to follow.
        let copied_from = setting("home").filter(|_| root.exists(&prefix_of(&real).join("pyvenv.cfg")));
        let base = home.or(copied_from.map(|home| prefix_of(&Path::new(home).join("python"))));
        let base = base.unwrap_or_else(|| prefix_of(&real));
        let prefix = if venv.is_some() { prefix_of(executable) } else { base.clone() };
        let prefix = root.real(&prefix).unwrap_or(prefix);
        let version = version(root, &real, &prefix);
        let version = version.ok_or_else(|| format!("the version of {} is unknown", executable.display()))?;

        let mut python = Self { root, prefix: prefix.clone(), folders: Vec::new() };
        let listed = variable("PYTHONPATH").into_iter().flat_map(env::split_paths);
        how.first_folder().into_iter().chain(listed).for_each(|folder| python.add(&folder));
        if how.no_site {
            return Ok(python);
        }
        if venv.is_some() {
            python.add_sites(&prefix, &version);
        }
        if setting("include-system-site-packages").is_none_or(|value| value.eq_ignore_ascii_case("true")) {
            let user = environment.get("PYTHONUSERBASE").filter(|base| !base.is_empty()).map(PathBuf::from);
            let user = user.or_else(|| Some(Path::new(environment.get("HOME")?).join(".local")));
            if let Some(user) = user.filter(|_| !how.no_user_site && variable("PYTHONNOUSERSITE").is_none()) {
                python.add_site(&user.join(format!("lib/{version}/site-packages")));
            }
            python.add_sites(&base, &version);
        }
        Ok(python)
    }

    /// Upstream's layout, Debian's and Fedora's.
    fn add_sites(&mut self, prefix: &Path, version: &str) {
        let (site, dist) = (format!("{version}/site-packages"), format!("{version}/dist-packages"));
        let local = [format!("local/lib64/{site}"), format!("local/lib/{site}"), format!("local/lib/{dist}")];
        let own = [format!("lib/{site}"), format!("lib64/{site}"), "lib/python3/dist-packages".to_owned()];
        let is_system = prefix == Path::new("/usr");
        local.iter().filter(|_| is_system).chain(&own).for_each(|folder| self.add_site(&prefix.join(folder)));
    }

    /// The folder, and those that its .pth files name.
    fn add_site(&mut self, site: &Path) {
        let at = self.folders.len();
        self.add(site);
        let names = self.folders.get(at).into_iter().flat_map(|folder| &folder.names);
        let files = names.filter(|name| name.ends_with(".pth") && !name.starts_with('.'));
        let texts: Vec<String> = files.filter_map(|name| self.root.text(&site.join(name)).ok()?).collect();
        for line in texts.iter().flat_map(|text| text.lines()).map(str::trim_end) {
            if !(line.is_empty() || line.starts_with('#') || line.starts_with("import ")) {
                self.add(&site.join(line));
            }
        }
    }

    /// Makes `site` the first folder that has `kind`.
    pub fn prefer(&mut self, kind: Kind, site: &Path) {
        self.add(site);
        let earlier = self.folders.iter_mut().take_while(|folder| folder.path != site);
        earlier.for_each(|folder| folder.names.retain(|name| name != kind.name()));
    }

    fn add(&mut self, folder: &Path) {
        let Ok(path) = self.root.real(&Path::new(".").join(folder)) else { return };
        if !self.folders.iter().any(|other| other.path == path) {
            self.folders.push(Folder { names: self.root.names(&path), path });
        }
    }

    /// The folders that hold `name`, in order.
    pub fn holding(&self, name: &str) -> impl Iterator<Item = &Folder> {
        self.folders.iter().filter(move |folder| folder.holds(name))
    }

    /// Where NVIDIA's wheels keep their libraries.
    pub fn cuda_folders(&self) -> Vec<PathBuf> {
        let inside = |folder: &Folder| {
            let nvidia = folder.path.join("nvidia");
            self.root.names(&nvidia).into_iter().map(move |name| nvidia.join(name).join("lib"))
        };
        self.holding("nvidia").flat_map(inside).filter(|folder| self.root.exists(folder)).collect()
    }
}

/// Such as `python3.12`: from the executable's name, or else from the only library folder.
fn version(root: &Root, real: &Path, prefix: &Path) -> Option<String> {
    let is_full = |name: &String| name.contains('.') && is_python(Path::new(name));
    let in_name = real.file_name()?.to_str().map(|name| name.trim_end_matches('m').to_owned());
    in_name.filter(is_full).or_else(|| {
        let [only] = root.names(&prefix.join("lib")).into_iter().filter(is_full).collect::<Vec<_>>().try_into().ok()?;
        Some(only)
    })
}

#[cfg(test)]
mod tests {
    use std::{ffi::OsString, fs, process::Command};

    use super::*;
    use crate::gather::testing::Workshop;

    #[test]
    fn the_path_is_the_one_that_python_itself_builds() {
        let shop = Workshop::new();
        let ask = |python: &Path, words: &[&str], variables: &[String]| {
            let mut command = Command::new(python);
            command.env_clear().envs(variables.iter().filter_map(|entry| entry.split_once('='))).args(words);
            String::from_utf8(command.output().unwrap().stdout).unwrap()
        };
        let system = Path::new("/usr/bin/python3");
        let version = ask(system, &["-c", "import sys; print('python%d.%d' % sys.version_info[:2], end='')"], &[]);
        for (name, option) in [("closed", "--symlinks"), ("copied", "--copies"), ("open", "--system-site-packages")] {
            ask(system, &["-m", "venv", "--without-pip", option, &shop.fill(&format!("@/{name}"))], &[]);
            shop.write(&format!("{name}/lib/{version}/site-packages/more.pth"), shop.fill("# none\r\n@/more\r\n"));
        }
        for folder in ["more", "listed", &format!("home/.local/lib/{version}/site-packages")] {
            fs::create_dir_all(shop.path(folder)).unwrap();
        }
        let script = shop.write("work/show.py", "import sys\nprint(*sys.path, sep='\\n')");
        let variables = ["HOME=@/home", "PYTHONPATH=@/listed"].map(|entry| shop.fill(entry));
        for python in ["/usr/bin/python3", "@/closed/bin/python", "@/copied/bin/python", "@/open/bin/python"] {
            for option in ["-u", "-s", "-E", "-I", "-S"] {
                let (python, words) = (PathBuf::from(shop.fill(python)), [option, script.to_str().unwrap()]);
                let printed = ask(&python, &words, &variables);
                let is_standard = |line: &&str| line.starts_with("/usr/lib/") && !line.ends_with("-packages");
                let expected: Vec<&Path> = printed.lines().filter(|line| !is_standard(line)).map(Path::new).collect();

                let (root, how) = (Root::default(), Invocation::parse(&words.map(OsString::from)));
                let found = Python::of(&root, &python, &how, &Environment::new(&variables)).unwrap().folders;
                let found: Vec<&Path> = found.iter().map(|folder| folder.path.as_path()).collect();
                assert_eq!(found, expected, "{python:?} {option}");
            }
        }
    }
}
