//! Where a Python interpreter finds a module, worked out without running it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use wire::file::read_text;

use crate::model::environment::Environment;

pub struct Search {
    /// As `sys.path`, without the standard library and what `.pth` files add.
    folders: Vec<PathBuf>,
    /// The virtual environment, the user's base and the installation.
    pub prefixes: Vec<PathBuf>,
    /// What the names of its extension modules hold, such as `cpython-311`.
    tag: String,
}

impl Search {
    /// `flags` are the interpreter's one-letter options, and `first` the script's folder.
    pub fn new(interpreter: &Path, flags: &str, first: PathBuf, environment: &Environment) -> Option<Self> {
        let variable = |name| environment.get(name).filter(|value| !value.is_empty() && !flags.contains(['E', 'I']));
        let up = |file: &Path| Some(file.parent()?.parent()?.to_owned());
        let (interpreter, real) = (std::path::absolute(interpreter).ok()?, fs::canonicalize(interpreter).ok()?);
        let venv = up(&interpreter).and_then(|home| Some((read_text(&home.join("pyvenv.cfg"), 1 << 16).ok()?, home)));
        let setting = |key: &str| {
            let mut pairs = venv.as_ref()?.0.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        let of_venv =
            || Some(setting("version").or(setting("version_info"))?.split('.').take(2).collect::<Vec<_>>().join("."));
        let named = real.file_name()?.to_str()?.strip_prefix("python").filter(|version| version.contains('.'));
        let version = named.map(str::to_owned).or_else(of_venv)?;
        let base = variable("PYTHONHOME")
            .map(PathBuf::from)
            .or(setting("home").and_then(|bin| Some(Path::new(bin).parent()?.to_owned())))
            .or(up(&real))?;

        let sees_base = venv.is_none() || setting("include-system-site-packages") == Some("true");
        let sees_user = sees_base && !flags.contains(['s', 'I']) && variable("PYTHONNOUSERSITE").is_none();
        let home = || environment.get("HOME").map(|home| Path::new(home).join(".local"));
        let user = environment.get("PYTHONUSERBASE").map(PathBuf::from).or_else(home).filter(|_| sees_user);
        let prefixes: Vec<PathBuf> =
            [venv.map(|(_, home)| home), user, sees_base.then_some(base)].into_iter().flatten().collect();

        let is_safe = flags.contains(['I', 'P']) || variable("PYTHONSAFEPATH").is_some();
        let mut folders = Vec::from_iter((!is_safe).then_some(first));
        folders.extend(variable("PYTHONPATH").into_iter().flat_map(std::env::split_paths));
        for prefix in prefixes.iter().filter(|_| !flags.contains('S')) {
            // Debian's own are the last two.
            let sites = [
                format!("lib64/python{version}/site-packages"),
                format!("lib/python{version}/site-packages"),
                format!("local/lib/python{version}/dist-packages"),
                "lib/python3/dist-packages".to_owned(),
            ];
            folders.extend(sites.map(|site| prefix.join(site)).into_iter().filter(|site| site.is_dir()));
        }
        Some(Self { folders, prefixes, tag: format!("cpython-{}", version.replace('.', "")) })
    }

    /// The file that `import name` ends in: an extension, a source file or a package's `__init__.py`.
    pub fn module(&self, name: &str) -> Option<PathBuf> {
        let top = name.split('.').next()?;
        let home = self.folders.iter().find(|folder| self.at(&folder.join(top)).is_some())?;
        self.at(&home.join(name.replace('.', "/")))
    }

    fn at(&self, stem: &Path) -> Option<PathBuf> {
        let package = stem.join("__init__.py");
        package.is_file().then_some(package).or_else(|| self.file(stem, &["abi3.so", "so", "py"]))
    }

    /// `stem` with this interpreter's own ending for extensions, or else with one of `endings`.
    pub fn file(&self, stem: &Path, endings: &[&str]) -> Option<PathBuf> {
        let own = format!("{}-{}-linux-gnu.so", self.tag, std::env::consts::ARCH);
        let with = |ending: &str| PathBuf::from([stem.as_os_str(), ending.as_ref()].join(std::ffi::OsStr::new(".")));
        [own.as_str()].iter().chain(endings).map(|ending| with(ending)).find(|file| file.is_file())
    }
}
