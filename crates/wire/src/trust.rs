//! Whether root may run or obey a file.
#![forbid(unsafe_code)]

use std::{
    cell::LazyCell,
    fs,
    io::{self, Error},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::User;

use crate::conf::Conf;

const MOST_LINKS: usize = 40;

/// Succeeds if root or SlurmUser owns `path` and each folder and link on the way to it, and nobody else can
/// write any of them. Nobody else can then swap the file between this check and its use.
pub fn verify(path: &Path, slurm_conf: &Path) -> io::Result<()> {
    let slurm_user = LazyCell::new(|| slurm_user(slurm_conf));
    verify_with(path, |uid| uid == 0 || Some(uid) == *slurm_user)
}

fn slurm_user(slurm_conf: &Path) -> Option<u32> {
    let conf = Conf::read(slurm_conf, None).ok()?;
    let name = conf.get("SlurmUser")?;
    User::from_name(name).ok().flatten().map(|user| user.uid.as_raw()).or_else(|| name.parse().ok())
}

fn verify_with(path: &Path, is_trusted: impl Fn(u32) -> bool) -> io::Result<()> {
    let parts = |path: &Path| path.iter().rev().map(ToOwned::to_owned).collect::<Vec<_>>();
    let mut ahead = parts(&std::path::absolute(path)?);
    let mut here = PathBuf::new();
    let mut links = 0;
    while let Some(part) = ahead.pop() {
        if part == ".." {
            here.pop();
            continue;
        }
        here.push(part);
        let status = fs::symlink_metadata(&here)
            .map_err(|error| Error::new(error.kind(), format!("{}: {error}", here.display())))?;
        if !is_trusted(status.uid()) {
            let owner = status.uid();
            return Err(Error::other(format!("{} belongs to uid {owner}, not to root or SlurmUser", here.display())));
        }
        if status.is_symlink() {
            links += 1;
            if links > MOST_LINKS {
                return Err(Error::other(format!("{} is a loop of links", here.display())));
            }
            ahead.extend(parts(&fs::read_link(&here)?));
            here.pop();
        } else if status.mode() & 0o022 != 0 {
            let mode = status.mode() & 0o7777;
            return Err(Error::other(format!("{} has mode {mode:04o}, so others can write it", here.display())));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_program_is_trusted_through_its_links() {
        verify_with(Path::new("/bin/../bin/sh"), |uid| uid == 0).unwrap();
    }

    #[test]
    fn a_strange_owner_and_an_open_folder_are_named() {
        let strange = verify_with(Path::new("/bin/sh"), |_| false).unwrap_err();
        assert_eq!(strange.to_string(), "/ belongs to uid 0, not to root or SlurmUser");
        let open = verify_with(Path::new("/tmp/anything"), |_| true).unwrap_err();
        assert_eq!(open.to_string(), "/tmp has mode 1777, so others can write it");
    }

    #[test]
    fn a_missing_file_is_told_apart() {
        assert_eq!(verify_with(Path::new("/etc/no-such/file"), |_| true).unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
