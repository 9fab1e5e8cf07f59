//! A job's folder under /run. Root alone writes it; the job's user alone may also read it.

use std::{
    ffi::CString,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use crate::step::{Step, StepId};

pub const ROOT: &str = "/run/gpu-preflight";
pub const JOBS: &str = "/run/gpu-preflight/jobs";
/// The ending of the files that a job's steps leave for each other.
pub const NOTE: &str = "note";
/// Their names, apart from a suspicion's, which is its code.
pub const NOTES: [&str; 5] = [USED_GPU, COULD_USE_GPU, FAILED_STEP, RANKS, LETTERS];
pub const USED_GPU: &str = "used-gpu";
pub const COULD_USE_GPU: &str = "could-use-gpu";
pub const FAILED_STEP: &str = "failed-step";
pub const RANKS: &str = "ranks";
pub const LETTERS: &str = "letters";

pub struct JobFolder(PathBuf);

impl JobFolder {
    /// Job ids come round again, so the name holds the uid too.
    pub fn of(job: u32, uid: u32) -> Self {
        Self(format!("{JOBS}/{job}.{uid}").into())
    }

    pub fn create(job: u32, uid: u32) -> io::Result<Self> {
        let folder = Self::of(job, uid);
        make_folder(Path::new(ROOT), 0o755)?;
        make_folder(Path::new(JOBS), 0o711)?;
        if make_folder(&folder.0, 0o700)? {
            // Without ACLs the plugin's checks still work; the job's own commands just see no
            // history.
            let _ = let_user_read(&folder.0, uid);
        }
        Ok(folder)
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn note(&self, key: &str) -> PathBuf {
        self.file(&format!("{key}.{NOTE}"))
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path())
    }

    /// True for the first of root's processes that asks with this `key`, which must be a file's
    /// name. Where that cannot be kept track of, it is true for each.
    pub fn is_first_to(&self, key: &str) -> bool {
        let created = File::create_new(self.file(&format!("done {key}")));
        !created.is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    }

    /// The job's records so far, for `check`.
    pub fn records(&self) -> PathBuf {
        self.file("records.jsonl")
    }

    /// Where the step's own processes send reports.
    pub fn socket(&self, step: StepId) -> PathBuf {
        self.file(&format!("{step}.socket"))
    }

    /// Present while the step runs.
    pub fn step_file(&self, step: StepId) -> PathBuf {
        self.file(&format!("{step}.step"))
    }

    pub fn save_step(&self, step: &Step) -> io::Result<()> {
        replace(&self.step_file(step.id), &serde_json::to_vec(step)?, 0o644)
    }

    pub fn load_step(&self, step: StepId) -> Option<Step> {
        serde_json::from_slice(&fs::read(self.step_file(step)).ok()?).ok()
    }

    /// Keeps what slurmd told the prolog. It comes from the job's signed credential, which no
    /// step's hook can read.
    pub fn save_job(&self, job: &Step) -> io::Result<()> {
        replace(&self.file("job"), &serde_json::to_vec(job)?, 0o644)
    }

    /// `None` if no prolog of ours ran for the job on this node.
    pub fn load_job(&self) -> Option<Step> {
        serde_json::from_slice(&fs::read(self.file("job")).ok()?).ok()
    }
}

/// Removes the folders of jobs in which no step has started or ended for `age`, and none is
/// running.
pub fn remove_abandoned(age: Duration) {
    for folder in fs::read_dir(JOBS).into_iter().flatten().flatten() {
        let changed = folder.metadata().and_then(|status| status.modified());
        let is_idle = || {
            let mut files = fs::read_dir(folder.path()).into_iter().flatten().flatten();
            !files.any(|file| {
                file.path()
                    .extension()
                    .is_some_and(|extension| extension == "step")
            })
        };
        if changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|idle| idle > age)) && is_idle()
        {
            let _ = fs::remove_dir_all(folder.path());
        }
    }
}

/// Writes a file with exactly `mode`, so that a reader sees all of it or what was there before.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}", std::process::id()));
    let written = File::create(&draft).and_then(|mut file| {
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(bytes)?;
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Makes a folder with exactly `mode`, whatever the umask. False if it was there.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<bool> {
    match DirBuilder::new().mode(mode).create(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode)).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

/// Sets the ACL `user::rwx,user:UID:r-x,group::---,mask::r-x,other::---`. A group would let others
/// in, and ownership would let the user write.
fn let_user_read(folder: &Path, uid: u32) -> io::Result<()> {
    const NO_ID: u32 = u32::MAX;
    let entries: [(u16, u16, u32); 5] = [
        (0x01, 7, NO_ID),
        (0x02, 5, uid),
        (0x04, 0, NO_ID),
        (0x10, 5, NO_ID),
        (0x20, 0, NO_ID),
    ];
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend(
            [
                &tag.to_le_bytes()[..],
                &rights.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: both strings end in NUL, and the length is that of the buffer.
    let result = unsafe {
        libc::setxattr(
            path.as_ptr(),
            c"system.posix_acl_access".as_ptr(),
            acl.as_ptr().cast(),
            acl.len(),
            0,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
