//! Whether the socket behind `PMI_FD` can still serve an MPI program. Nothing is read from it or written to it.

use std::{
    env,
    os::fd::{AsFd, OwnedFd},
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use wire::pmi;

use crate::model::mpi::Connection;

/// The socket that this process has inherited, or that it was handed as the checker of another.
pub fn own_socket() -> Option<OwnedFd> {
    pmi::socket_at(env::var(pmi::VARIABLE).ok()?.parse().ok()?)
}

pub fn state() -> Connection {
    match own_socket() {
        None => Connection::Closed,
        Some(socket) if is_shut_down(&socket) || is_marked(&socket) => Connection::UsedUp,
        Some(_) => Connection::Open,
    }
}

/// `MPI_Finalize` leaves it so, for every process that shares it.
pub fn is_shut_down(socket: &OwnedFd) -> bool {
    let mut watched = [PollFd::new(socket.as_fd(), PollFlags::empty())];
    poll(&mut watched, PollTimeout::ZERO).is_ok()
        && watched[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP))
}

/// A program that dies before `MPI_Finalize` leaves a socket that looks new, and that Slurm no longer answers on. So
/// the watcher marks it with an advisory lock, which no MPI looks at and only the socket's holders can see. The lock
/// lasts until this process closes any descriptor of the socket.
pub fn mark_as_used(socket: &OwnedFd) {
    let _ = fcntl(socket, FcntlArg::F_SETLK(&whole_lock()));
}

fn is_marked(socket: &OwnedFd) -> bool {
    let mut lock = whole_lock();
    fcntl(socket, FcntlArg::F_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
}

fn whole_lock() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}
