//! Finds a command on the `PATH`.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};
use preflight_core::model::environment::Environment;

use crate::view::View;

/// The first match that is not a folder, which is Slurm's rule.
pub fn find(view: &View, name: &OsStr, environment: &Environment) -> Option<PathBuf> {
    search(view, name, environment, |_| true)
}

/// The first that may be executed, which is the rule of `execvp`.
pub fn find_runnable(view: &View, name: &OsStr, environment: &Environment) -> Option<PathBuf> {
    search(view, name, environment, |file| {
        view.host(file)
            .is_ok_and(|file| access(&file, AccessFlags::X_OK).is_ok())
    })
}

fn search(
    view: &View,
    name: &OsStr,
    environment: &Environment,
    will_do: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let path = environment
        .get("PATH")
        .unwrap_or(OsStr::new("/bin:/usr/bin"));
    let mut files = env::split_paths(path).map(|folder| folder.join(name));
    files.find(|file| view.status(file).is_ok_and(|status| !status.is_dir()) && will_do(file))
}
