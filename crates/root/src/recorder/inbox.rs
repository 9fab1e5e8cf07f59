//! The recorder's sockets: the plugin's, the inspector's, and a named one for the step's processes.

use std::{
    fs::{self, Permissions},
    io::{self, IoSliceMut},
    os::{
        fd::{AsFd, AsRawFd},
        unix::{fs::PermissionsExt, net::UnixDatagram},
    },
    path::{Path, PathBuf},
    time::Instant,
};

use nix::{
    cmsg_space,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt},
};
use serde::Serialize;
use wire::{
    message::{Closing, ToRecorder},
    protocol::{self, Error, Packets},
};

/// After so many packets a user's socket is closed, so that a flood costs root nothing more.
const MOST_PACKETS: u32 = 2000;

pub struct Sockets {
    pub plugin: Packets,
    pub inspector: Packets,
}

#[derive(Clone, Copy)]
pub enum Sender {
    /// In a task whose program has yet to start.
    Plugin,
    Inspector,
    /// A process of the job's user, such as `run`.
    Process,
}

pub struct Inbox {
    plugin: Packets,
    step_has_ended: bool,
    inspector: Option<Packets>,
    from_inspector: u32,
    named: Option<UnixDatagram>,
    from_processes: u32,
    path: PathBuf,
    uid: u32,
}

impl Inbox {
    pub fn new(sockets: Sockets, path: PathBuf, uid: u32) -> Self {
        Self {
            plugin: sockets.plugin,
            step_has_ended: false,
            inspector: Some(sockets.inspector),
            from_inspector: 0,
            named: bind(&path).ok(),
            from_processes: 0,
            path,
            uid,
        }
    }

    pub fn tell_plugin(&self, message: &Closing) {
        let _ = self.plugin.send(message, Instant::now());
    }

    pub fn answer_inspector(&self, message: &impl Serialize) {
        if let Some(inspector) = &self.inspector {
            let _ = inspector.send(message, Instant::now());
        }
    }

    /// `None` once the step has ended and no message is left.
    pub fn next(&mut self) -> Option<(ToRecorder, Sender)> {
        loop {
            if let Some(message) = self.take_from_plugin() {
                return Some((message, Sender::Plugin));
            }
            if let Some(message) = self.take_from_inspector() {
                return Some((message, Sender::Inspector));
            }
            if let Some(message) = self.take_from_processes() {
                return Some((message, Sender::Process));
            }
            if self.step_has_ended {
                return None;
            }
            let sockets = [
                Some(self.plugin.as_fd()),
                self.inspector.as_ref().map(AsFd::as_fd),
                self.named.as_ref().map(AsFd::as_fd),
            ];
            let mut sockets: Vec<PollFd> = sockets
                .into_iter()
                .flatten()
                .map(|socket| PollFd::new(socket, PollFlags::POLLIN))
                .collect();
            let _ = poll(&mut sockets, PollTimeout::NONE);
        }
    }

    fn take_from_plugin(&mut self) -> Option<ToRecorder> {
        loop {
            match self.plugin.receive(Instant::now()) {
                Ok(message) => return Some(message),
                Err(Error::TimedOut) => return None,
                Err(Error::Closed | Error::System(_)) => {
                    self.step_has_ended = true;
                    return None;
                }
                Err(Error::Foreign | Error::Damaged | Error::TooLarge) => {}
            }
        }
    }

    fn take_from_inspector(&mut self) -> Option<ToRecorder> {
        while self.from_inspector < MOST_PACKETS {
            let received = self.inspector.as_ref()?.receive(Instant::now());
            match received {
                Err(Error::TimedOut) => return None,
                Err(Error::Closed) => break,
                _ => self.from_inspector += 1,
            }
            if let Ok(message) = received {
                return Some(message);
            }
        }
        self.inspector = None;
        None
    }

    fn take_from_processes(&mut self) -> Option<ToRecorder> {
        let socket = self.named.as_ref()?;
        let mut buffer = vec![0; Packets::LARGEST];
        while self.from_processes < MOST_PACKETS {
            // Room for the credentials alone, so that the kernel drops any descriptors.
            let mut control = cmsg_space!(UnixCredentials);
            let mut pieces = [IoSliceMut::new(&mut buffer)];
            let packet = recvmsg::<()>(
                socket.as_raw_fd(),
                &mut pieces,
                Some(&mut control),
                MsgFlags::MSG_DONTWAIT,
            )
            .ok()?;
            self.from_processes += 1;
            let is_users = |message| matches!(message, ControlMessageOwned::ScmCredentials(sender) if sender.uid() == self.uid);
            let is_from_user = packet
                .cmsgs()
                .is_ok_and(|mut messages| messages.any(is_users));
            let length = packet.bytes;
            if is_from_user && let Ok(message) = protocol::decode(&buffer[..length]) {
                return Some(message);
            }
        }
        self.named = None;
        None
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The job's folder lets only its user get this far.
fn bind(path: &Path) -> io::Result<UnixDatagram> {
    let _ = fs::remove_file(path);
    let socket = UnixDatagram::bind(path)?;
    setsockopt(&socket, sockopt::PassCred, &true)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}
