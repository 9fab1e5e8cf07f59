//! The socket to Slurm's PMI-2 server, whose number a task finds in `PMI_FD`.

use std::{
    ffi::OsString,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::sys::socket::{SockType, getsockopt, sockopt};

pub const VARIABLE: &str = "PMI_FD";

/// A duplicate of the socket that `PMI_FD` names among these `NAME=value` entries, if a program that this process
/// starts would inherit it.
pub fn socket_in(environment: &[OsString]) -> Option<OwnedFd> {
    let number = environment.iter().find_map(|entry| entry.to_str()?.strip_prefix(VARIABLE)?.strip_prefix('='))?;
    socket_at(number.parse().ok()?)
}

/// The same for a descriptor's number.
pub fn socket_at(number: RawFd) -> Option<OwnedFd> {
    // SAFETY: fcntl takes any number, and the duplicate that it makes has no other owner.
    let duplicate = unsafe {
        // The user chooses the number. What slurmstepd keeps from the task's program must stay out of their reach.
        let flags = libc::fcntl(number, libc::F_GETFD);
        if flags < 0 || flags & libc::FD_CLOEXEC != 0 {
            return None;
        }
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) {
            ..0 => return None,
            duplicate => OwnedFd::from_raw_fd(duplicate),
        }
    };
    (getsockopt(&duplicate, sockopt::SockType) == Ok(SockType::Stream)).then_some(duplicate)
}

#[cfg(test)]
mod tests {
    use std::{
        io,
        os::{fd::AsRawFd, unix::net::UnixStream},
    };

    use nix::unistd::dup;

    use super::*;

    #[test]
    fn only_a_socket_that_the_program_would_inherit_is_handed_on() {
        let is_found = |number: RawFd| socket_in(&[format!("PMI_FD={number}").into()]).is_some();
        let (private, _peer) = UnixStream::pair().unwrap();
        let (inherited, pipe) = (dup(&private).unwrap(), dup(io::pipe().unwrap().0).unwrap());
        assert!(is_found(inherited.as_raw_fd()));
        for number in [private.as_raw_fd(), pipe.as_raw_fd(), -1, RawFd::MAX] {
            assert!(!is_found(number), "{number}");
        }
    }
}
