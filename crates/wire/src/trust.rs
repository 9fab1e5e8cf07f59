//! Whether root may run or obey a file.
//!
//! Looking at a path can hang, so the plugin leaves that to the child that it is about to start.
//! That child may not allocate, which is why the walk keeps its paths in fixed buffers.

use std::{
    io, mem,
    os::unix::ffi::OsStrExt,
    path::{self, Path},
};

use nix::unistd::User;

use crate::{conf::Conf, syscall};

const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = libc::PATH_MAX as usize;

/// What is wrong with the part of a path at which the walk stopped.
#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    Owner(u32),
    Mode(u32),
    Errno(i32),
}

/// A walk along a path, one name at a time, through its links.
pub(crate) struct Walk {
    /// What is left of the path stands at the end, so that a link's target can go before it.
    ahead: [u8; LONGEST_PATH],
    ahead_start: usize,
    /// The path so far, without links, and a NUL after it.
    here: [u8; LONGEST_PATH + 1],
    here_length: usize,
    /// Who may own it beside root.
    trusted_uid: u32,
}

/// Succeeds if root or SlurmUser owns `path` and each folder and link on the way to it, and nobody
/// else can write any of them. Nobody else can then swap the file between this check and its use.
pub fn verify(path: &Path, slurm_conf: &Path) -> io::Result<()> {
    let mut walk = Walk::new(path, 0)?;
    let mut outcome = walk.run();
    if let Err(Flaw::Owner(_)) = outcome
        && let Some(slurm_user) = slurm_user(slurm_conf)
    {
        walk = Walk::new(path, slurm_user)?;
        outcome = walk.run();
    }
    outcome.map_err(|flaw| walk.describe(flaw))
}

/// It reads slurm.conf and asks the user database, so it is for files that are not root's.
pub(crate) fn slurm_user(slurm_conf: &Path) -> Option<u32> {
    let conf = Conf::read(slurm_conf, None).ok()?;
    let name = conf.get("SlurmUser")?;
    match User::from_name(name) {
        Ok(Some(user)) => Some(user.uid.as_raw()),
        _ => name.parse().ok(),
    }
}

impl Walk {
    pub(crate) fn new(path: &Path, trusted_uid: u32) -> io::Result<Box<Self>> {
        let mut walk = Box::new(Self {
            ahead: [0; LONGEST_PATH],
            ahead_start: LONGEST_PATH,
            here: [0; LONGEST_PATH + 1],
            here_length: 0,
            trusted_uid,
        });
        match walk.put_ahead(path::absolute(path)?.as_os_str().as_bytes()) {
            Ok(()) => Ok(walk),
            Err(flaw) => Err(walk.describe(flaw)),
        }
    }

    pub(crate) fn run(&mut self) -> Result<(), Flaw> {
        self.here[0] = b'/';
        self.inspect_here()?;
        let mut links = 0;
        while self.ahead_start < LONGEST_PATH {
            let rest = &self.ahead[self.ahead_start..];
            let length = rest.iter().take_while(|byte| **byte != b'/').count();
            let name = self.ahead_start..self.ahead_start + length;
            self.ahead_start = name.end + 1;
            match self.ahead[name.clone()] {
                [] | [b'.'] => continue,
                [b'.', b'.'] => {
                    self.go_up();
                    continue;
                }
                _ => {}
            }
            let end = self.here_length + 1 + length;
            if end >= LONGEST_PATH {
                return Err(Flaw::Errno(libc::ENAMETOOLONG));
            }
            self.here[self.here_length] = b'/';
            self.here[self.here_length + 1..end].copy_from_slice(&self.ahead[name]);
            self.end_here_at(end);
            if self.inspect_here()? == libc::S_IFLNK {
                links += 1;
                if links > MOST_LINKS {
                    return Err(Flaw::Errno(libc::ELOOP));
                }
                self.follow_link()?;
            }
        }
        Ok(())
    }

    pub(crate) fn describe(&self, flaw: Flaw) -> io::Error {
        let here = String::from_utf8_lossy(&self.here[..self.here_length.max(1)]);
        match flaw {
            Flaw::Owner(uid) => io::Error::other(format!(
                "{here} belongs to uid {uid}, not to root or SlurmUser"
            )),
            Flaw::Mode(mode) => io::Error::other(format!(
                "{here} has mode {mode:04o}, so others can write it"
            )),
            Flaw::Errno(number) => {
                let error = io::Error::from_raw_os_error(number);
                io::Error::new(error.kind(), format!("{here}: {error}"))
            }
        }
    }

    /// The type of the file, if it may be trusted.
    fn inspect_here(&self) -> Result<u32, Flaw> {
        // SAFETY: all zeroes is a valid stat, which the kernel fills, and the path ends in NUL.
        let status = unsafe {
            let mut status: libc::stat = mem::zeroed();
            let arguments = [
                libc::AT_FDCWD as usize,
                self.here.as_ptr() as usize,
                &raw mut status as usize,
                libc::AT_SYMLINK_NOFOLLOW as usize,
            ];
            syscall::call(libc::SYS_newfstatat, arguments).map_err(Flaw::Errno)?;
            status
        };
        let kind = status.st_mode & libc::S_IFMT;
        if status.st_uid != 0 && status.st_uid != self.trusted_uid {
            return Err(Flaw::Owner(status.st_uid));
        }
        if kind != libc::S_IFLNK && status.st_mode & 0o022 != 0 {
            return Err(Flaw::Mode(status.st_mode & 0o7777));
        }
        Ok(kind)
    }

    fn follow_link(&mut self) -> Result<(), Flaw> {
        let mut target = [0_u8; LONGEST_PATH];
        let arguments = [
            libc::AT_FDCWD as usize,
            self.here.as_ptr() as usize,
            target.as_mut_ptr() as usize,
            LONGEST_PATH,
        ];
        // SAFETY: the path ends in NUL, and the length is that of the buffer.
        let length =
            unsafe { syscall::call(libc::SYS_readlinkat, arguments) }.map_err(Flaw::Errno)?;
        if target[0] == b'/' {
            self.end_here_at(0);
        } else {
            self.go_up();
        }
        self.put_ahead(&target[..length])
    }

    /// Puts `path` and a slash before what is left.
    fn put_ahead(&mut self, path: &[u8]) -> Result<(), Flaw> {
        let Some(start) = self.ahead_start.checked_sub(path.len() + 1) else {
            return Err(Flaw::Errno(libc::ENAMETOOLONG));
        };
        self.ahead[start..start + path.len()].copy_from_slice(path);
        self.ahead[start + path.len()] = b'/';
        self.ahead_start = start;
        Ok(())
    }

    fn go_up(&mut self) {
        let last_slash = self.here[..self.here_length]
            .iter()
            .rposition(|byte| *byte == b'/');
        self.end_here_at(last_slash.unwrap_or(0));
    }

    fn end_here_at(&mut self, length: usize) {
        self.here_length = length;
        self.here[length] = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(path: &str) -> io::Result<()> {
        verify(Path::new(path), Path::new("/dev/null"))
    }

    #[test]
    fn a_system_program_is_trusted_through_its_links() {
        verdict("/bin/../bin/./sh").unwrap();
    }

    #[test]
    fn an_open_folder_is_named_wherever_it_stands_in_the_path() {
        for path in [
            "/tmp/anything",
            "/usr/../tmp/../bin/sh",
            "/proc/self/root/tmp",
        ] {
            let cause = verdict(path).unwrap_err().to_string();
            assert!(
                cause == "/tmp has mode 1777, so others can write it"
                    || cause.contains("belongs to"),
                "{cause}"
            );
        }
    }

    #[test]
    fn a_missing_file_and_an_endless_path_are_told_apart() {
        assert_eq!(
            verdict("/etc/no-such/file").unwrap_err().kind(),
            io::ErrorKind::NotFound
        );
        assert_eq!(
            verdict(&"/a".repeat(3000)).unwrap_err().kind(),
            io::ErrorKind::InvalidFilename
        );
    }
}
