//! An interpreter's installation: its prefix, its version, and where it keeps packages.

use std::path::{Path, PathBuf};

use super::{is_python, prefix_of};
use crate::view::View;

/// Distributions patch the `site` module, each to folders of its own.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Upstream,
    Debian,
    Fedora,
}

/// What each patch leaves in site.py.
const LAYOUT_SIGNS: [(&str, Layout); 2] = [
    ("dist-packages", Layout::Debian),
    ("RPM_BUILD_ROOT", Layout::Fedora),
];

#[derive(Clone)]
pub struct Installation {
    pub prefix: PathBuf,
    /// Such as `python3.12`, or `python3.13t` for a free-threaded build.
    pub version: String,
    /// `lib` or `lib64`.
    library_folder: &'static str,
    layout: Layout,
}

impl Installation {
    /// `real` is the interpreter without links, and `prefix` is where its standard library should
    /// be.
    pub fn at(view: &View, real: &Path, prefix: PathBuf) -> Option<Self> {
        let name = real.file_name()?.to_str()?.trim_end_matches('m');
        let is_full = |name: &str| name.contains('.') && is_python(Path::new(name));
        let mut found = Vec::new();
        for library_folder in ["lib", "lib64"] {
            let folder = prefix.join(library_folder);
            // conda calls a free-threaded interpreter by the plain name too.
            let mut versions = if is_full(name) {
                vec![name.to_owned(), format!("{name}t")]
            } else {
                view.names(&folder)
            };
            versions.retain(|version| {
                is_full(version) && view.exists(&folder.join(version).join("os.py"))
            });
            if is_full(name) {
                versions.truncate(1);
            }
            found = versions
                .into_iter()
                .map(|version| (library_folder, version))
                .collect();
            if !found.is_empty() {
                break;
            }
        }
        let (library_folder, version) = match found.as_slice() {
            [only] => only.clone(),
            // The standard library may be in a zip file.
            [] if is_full(name) => ("lib", name.to_owned()),
            _ => return None,
        };
        let site = view.text_or_empty(&prefix.join(library_folder).join(&version).join("site.py"));
        let layout = LAYOUT_SIGNS
            .iter()
            .find(|(sign, _)| site.contains(sign))
            .map_or(Layout::Upstream, |(_, it)| *it);
        Some(Self {
            prefix,
            version,
            library_folder,
            layout,
        })
    }

    /// The prefix that a venv's pyvenv.cfg names as its `home`.
    pub fn prefix_of_home(home: &str) -> PathBuf {
        prefix_of(&Path::new(home).join("python"))
    }

    /// Python knows `PYTHONSAFEPATH` from 3.11.
    pub fn is_at_least(&self, minor: u32) -> bool {
        let number = self
            .version
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .trim_end_matches('t');
        number.parse().is_ok_and(|own: u32| own >= minor)
    }

    /// What `site.getsitepackages` gives for `prefix`.
    pub fn site_folders(&self, prefix: &Path, in_venv: bool) -> Vec<PathBuf> {
        let version = &self.version;
        let mut folders = Vec::new();
        if self.layout == Layout::Debian {
            if in_venv {
                folders.push(format!("lib/{version}/site-packages"));
            }
            folders.push(format!("local/lib/{version}/dist-packages"));
            folders.push("lib/python3/dist-packages".to_owned());
            folders.push(format!("lib/{version}/dist-packages"));
        } else {
            folders.push(format!("{}/{version}/site-packages", self.library_folder));
            folders.push(format!("lib/{version}/site-packages"));
        }
        folders.dedup();
        folders.iter().map(|folder| prefix.join(folder)).collect()
    }

    /// Fedora searches /usr/local first, unless the user's own folder is switched off.
    pub fn system_prefixes(&self, has_user_site: bool) -> Vec<PathBuf> {
        if self.layout == Layout::Fedora && has_user_site {
            return vec!["/usr/local".into(), self.prefix.clone()];
        }
        vec![self.prefix.clone()]
    }
}
