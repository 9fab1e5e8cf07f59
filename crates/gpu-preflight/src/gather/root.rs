//! The file system as another process sees it. Under /proc/PID/root, the kernel follows absolute links on the host.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use wire::file::read_text;

const MOST_LINKS: usize = 40;
const LARGEST_TEXT: u64 = 1 << 20;
const MOST_NAMES: usize = 20_000;

/// The default is this process's own view.
#[derive(Clone, Debug, Default)]
pub struct Root {
    /// Where its `/` is, if not at ours.
    pub top: Option<PathBuf>,
    /// Its current folder, in its own terms. Empty for ours.
    pub current: PathBuf,
}

impl Root {
    /// `path` without links, in the process's own terms.
    pub fn real(&self, path: &Path) -> io::Result<PathBuf> {
        let path = self.current.join(path);
        let Some(top) = &self.top else { return fs::canonicalize(path) };
        let parts = |path: &Path| -> Vec<OsString> {
            let named = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
            named.rev().map(|part| part.as_os_str().to_owned()).collect()
        };
        let (mut left, mut done, mut links) = (parts(&path), PathBuf::new(), 0);
        while let Some(part) = left.pop() {
            if part == ".." {
                done.pop();
                continue;
            }
            match fs::read_link(top.join(&done).join(&part)) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => done.push(part),
                Err(error) => return Err(error),
                Ok(_) if links == MOST_LINKS => return Err(io::Error::from_raw_os_error(libc::ELOOP)),
                Ok(target) => {
                    links += 1;
                    left.extend(parts(&target));
                    if target.is_absolute() {
                        done.clear();
                    }
                }
            }
        }
        Ok(Path::new("/").join(done))
    }

    /// A path by which we can open what the process calls `path`.
    pub fn host(&self, path: &Path) -> io::Result<PathBuf> {
        match &self.top {
            None => Ok(self.current.join(path)),
            Some(top) => Ok(top.join(self.real(path)?.strip_prefix("/").unwrap_or(path))),
        }
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.host(path).is_ok_and(|path| path.exists())
    }

    /// Equal for two paths of one file.
    pub fn identity(&self, path: &Path) -> Option<(u64, u64)> {
        self.host(path).and_then(fs::metadata).ok().map(|status| (status.dev(), status.ino()))
    }

    pub fn bytes(&self, path: &str) -> Vec<u8> {
        self.host(Path::new(path)).and_then(fs::read).unwrap_or_default()
    }

    /// `None` if there is no such file. An error names it.
    pub fn text(&self, path: &Path) -> Result<Option<String>, String> {
        match self.host(path).and_then(|path| read_text(&path, LARGEST_TEXT)) {
            Ok(text) => Ok(Some(text)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(format!("{}: {error}", path.display())),
        }
    }

    /// What `folder` holds, sorted. Nothing if it cannot be listed.
    pub fn names(&self, folder: &Path) -> Vec<String> {
        let entries = self.host(folder).and_then(fs::read_dir).into_iter().flatten().flatten().take(MOST_NAMES);
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_unstable();
        names
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::gather::testing::Workshop;

    #[test]
    fn links_are_followed_inside_the_root_and_never_out_of_it() {
        let shop = Workshop::new();
        shop.write("etc/passwd", "inside");
        for (link, target) in [("absolute", "/etc/passwd"), ("up", "../../../etc"), ("loop", "/loop")] {
            symlink(target, shop.path(link)).unwrap();
        }
        let root = Root { top: Some(shop.path("")), current: "/etc".into() };
        for path in ["/absolute", "/up/passwd", "passwd", "/up/../absolute"] {
            assert_eq!(root.text(Path::new(path)), Ok(Some("inside".to_owned())), "{path}");
        }
        assert_eq!(root.text(Path::new("/bin/sh")), Ok(None));
        assert!(root.text(Path::new("/loop")).unwrap_err().starts_with("/loop: Too many levels"));
    }
}
