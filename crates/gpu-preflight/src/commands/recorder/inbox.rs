//! The recorder's two sockets: the plugin's, and a named one for the step's own processes.

use std::{
    fs::{self, Permissions},
    io::{self, IoSliceMut},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::{fs::PermissionsExt, net::UnixDatagram},
    },
    path::{Path, PathBuf},
};

use nix::{
    cmsg_space,
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recv, recvmsg, send, setsockopt, sockopt},
};
use wire::channel::{RECORDER_FD, REPORT_LIMIT};

/// After this many packets the named socket is closed, so that a flood costs root nothing more.
const MOST_PACKETS: u32 = 2000;

pub struct Inbox {
    plugin: OwnedFd,
    step_ended: bool,
    named: Option<UnixDatagram>,
    path: PathBuf,
    uid: u32,
    packets: u32,
}

impl Inbox {
    pub fn open(path: PathBuf, uid: u32) -> Result<Self, String> {
        // SAFETY: the plugin starts this part with its socket there, and nothing else here owns that number.
        let plugin = unsafe {
            if libc::fcntl(RECORDER_FD, libc::F_SETFD, libc::FD_CLOEXEC) != 0 {
                return Err("only the plugin starts the recorder".to_owned());
            }
            OwnedFd::from_raw_fd(RECORDER_FD)
        };
        Ok(Self { plugin, step_ended: false, named: bind(&path).ok(), path, uid, packets: 0 })
    }

    pub fn tell_plugin(&self, byte: u8) {
        let _ = send(self.plugin.as_raw_fd(), &[byte], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    }

    /// The next packet from the plugin or the job's user. `None` once the step has ended and none is left.
    pub fn next(&mut self) -> Option<Vec<u8>> {
        let mut buffer = vec![0; REPORT_LIMIT];
        loop {
            if !self.step_ended {
                match recv(self.plugin.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
                    Ok(length @ 1..) => return Some(buffer[..length].to_vec()),
                    // A plugin that left our bytes unread resets the socket, and its packets are still there.
                    Err(Errno::EAGAIN | Errno::EINTR | Errno::ECONNRESET) => {}
                    Ok(0) | Err(_) => self.step_ended = true,
                }
            }
            match self.receive_named(&mut buffer) {
                Ok(Some(length)) => return Some(buffer[..length].to_vec()),
                Ok(None) => {}
                Err(_) if self.step_ended => return None,
                Err(_) => {
                    let sockets = [self.plugin.as_fd()].into_iter().chain(self.named.as_ref().map(AsFd::as_fd));
                    let mut sockets: Vec<PollFd> =
                        sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN)).collect();
                    let _ = poll(&mut sockets, PollTimeout::NONE);
                }
            }
        }
    }

    /// `None` for a packet that is dropped, and an error if there is none.
    fn receive_named(&mut self, buffer: &mut [u8]) -> nix::Result<Option<usize>> {
        let socket = self.named.as_ref().ok_or(Errno::EAGAIN)?;
        // Room for the credentials alone, so that the kernel drops any descriptors that were sent along.
        let mut control = cmsg_space!(UnixCredentials);
        let mut pieces = [IoSliceMut::new(buffer)];
        let packet = recvmsg::<()>(socket.as_raw_fd(), &mut pieces, Some(&mut control), MsgFlags::MSG_DONTWAIT)?;
        let is_from_user =
            |message| matches!(message, ControlMessageOwned::ScmCredentials(sender) if sender.uid() == self.uid);
        let length = packet.cmsgs().is_ok_and(|mut messages| messages.any(is_from_user)).then_some(packet.bytes);
        self.packets += 1;
        if self.packets >= MOST_PACKETS {
            self.named = None;
        }
        Ok(length)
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
