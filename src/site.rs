//! The plugstack line and the install that it points to.

use std::{
    env,
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use wire::{arguments::Arguments, checker, conf, trust};

use crate::spank::Spank;

pub struct Site {
    pub arguments: Arguments,
    /// A binary that root may run.
    pub checker: PathBuf,
}

impl Site {
    /// `None` if the plugin is disabled.
    pub fn load(spank: &Spank) -> Option<Result<Self, String>> {
        let arguments = match Arguments::parse(&spank.words) {
            Ok(arguments) if arguments.disabled => return None,
            Ok(arguments) => arguments,
            Err(cause) => return Some(Err(format!("plugstack.conf: {cause}"))),
        };
        let checker = arguments.checker.clone().unwrap_or_else(|| checker::of_plugin(&own_path().unwrap_or_default()));
        Some(match trust::verify(&checker, &slurm_conf()) {
            Ok(()) => Ok(Self { arguments, checker }),
            Err(cause) => Err(format!("the checker {} was not run: {cause}", checker.display())),
        })
    }
}

/// slurmd exports this to the processes that it starts. The job's own `SLURM_CONF` is the user's to set.
pub fn slurm_conf() -> PathBuf {
    conf::locate(env::var_os("SLURM_CONF").map(PathBuf::from))
}

/// The `bin` beside the `sbin` that this process came from.
pub fn slurm_bin() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.with_file_name("bin"))
}

fn own_path() -> Option<PathBuf> {
    // SAFETY: all zeroes is a valid Dl_info, and dladdr leaves in it null or a string that the loader keeps.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_path as *const libc::c_void, &raw mut found);
        found.dli_fname.as_ref().map(|first| OsStr::from_bytes(CStr::from_ptr(first).to_bytes()).into())
    }
}
