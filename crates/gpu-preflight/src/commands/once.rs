//! Empty files in the user's own folder under /tmp, by which tasks agree on who speaks when no
//! plugin does it for them.

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, symlink},
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use wire::step::Step;

const MARK_LIFE: Duration = Duration::from_secs(24 * 3600);

pub struct Once<'a> {
    folder: PathBuf,
    step: &'a Step,
}

impl<'a> Once<'a> {
    pub fn open(step: &'a Step) -> Self {
        Self {
            folder: format!("/tmp/gpu-preflight-{}", step.uid).into(),
            step,
        }
    }

    fn has_own_folder(&self) -> bool {
        let _ = DirBuilder::new().mode(0o700).create(&self.folder);
        fs::symlink_metadata(&self.folder)
            .is_ok_and(|status| status.is_dir() && status.uid() == self.step.uid)
    }

    /// Takes the GPUs of the mask `new` for the processes whose mask was `old`. False if a running
    /// process that had another mask has taken them, since those two were meant to be apart.
    pub fn claim_mask(&self, old: &str, new: &str) -> bool {
        if !self.has_own_folder() {
            return true;
        }
        // A link is made whole or not at all, and holds its text.
        let claim = self.folder.join(format!(
            "{}.{} mask {}",
            self.step.job,
            self.step.id,
            new.replace('/', " ")
        ));
        let take = || symlink(format!("{} {old}", process::id()), &claim).is_ok();
        if take() {
            return true;
        }
        let holder = fs::read_link(&claim).unwrap_or_default();
        match holder.to_string_lossy().split_once(' ') {
            Some((pid, theirs)) if Path::new("/proc").join(pid).exists() => theirs == old,
            Some(_) => fs::remove_file(&claim).is_ok() && take(),
            None => true,
        }
    }

    /// Without a folder of the user's own, every task speaks.
    pub fn is_first(&self, per_job: bool, key: &str) -> bool {
        if !self.has_own_folder() {
            return true;
        }
        let scope = if per_job {
            String::new()
        } else {
            format!(".{}", self.step.id)
        };
        let mark = self.folder.join(format!(
            "{}{scope} {}",
            self.step.job,
            key.replace('/', " ")
        ));
        let is_first = File::create_new(mark)
            .err()
            .is_none_or(|error| error.kind() != ErrorKind::AlreadyExists);
        if is_first && per_job {
            self.remove_old();
        }
        is_first
    }

    fn remove_old(&self) {
        for mark in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if mark
                .metadata()
                .and_then(|status| status.modified())
                .is_ok_and(|made| made.elapsed().is_ok_and(|age| age > MARK_LIFE))
            {
                let _ = fs::remove_file(mark.path());
            }
        }
    }
}
