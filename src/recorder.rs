//! The plugin's end of the recorder: starting it outside the job's cgroups, and not waiting for it.

use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
    time::{Duration, Instant},
};

use nix::sys::socket::{AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, recv, send, shutdown, socketpair};
use wire::{
    cgroup,
    channel::{ANNOTATING, READY},
    child::{Program, is_readable_by},
    step::Step,
};

/// A recorder that is not listening by then is ended.
const TO_GET_READY: Duration = Duration::from_secs(20);
const FOR_ANNOTATION: Duration = Duration::from_secs(1);
/// For a recorder to say that a last report, which the plugin did not see, needs an annotation.
const FOR_LAST_WORD: Duration = Duration::from_millis(10);

pub struct Recorder(OwnedFd);

impl Recorder {
    pub fn start(binary: &Path, step: &Step) -> Result<Self, String> {
        let (ours, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
            .map_err(|error| format!("no socket for the recorder: {error}"))?;
        Program::new(binary, &["part", "recorder"])
            .input(serde_json::to_vec(step).map_err(|error| error.to_string())?)
            .detach(theirs.as_fd(), &cgroup::ways_out()?, TO_GET_READY)
            .map_err(|error| format!("the recorder could not be started: {error}"))?;
        Ok(Self(ours))
    }

    pub fn is_ready(&self) -> bool {
        let mut byte = [0];
        recv(self.0.as_raw_fd(), &mut byte, MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) == Ok(1) && byte == [READY]
    }

    /// False if the recorder is gone or far behind.
    pub fn send(&self, report: &str) -> bool {
        send(self.0.as_raw_fd(), report.as_bytes(), MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL).is_ok()
    }

    /// Tells the recorder that the step is over, and gives a pending annotation time to land.
    pub fn finish(&self, annotation_pending: bool) {
        let start = Instant::now();
        let mut patience = if annotation_pending { FOR_ANNOTATION } else { Duration::ZERO };
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Write);
        let mut byte = [0];
        while start.elapsed() < FOR_ANNOTATION
            && is_readable_by(self.0.as_fd(), start + patience)
            && recv(self.0.as_raw_fd(), &mut byte, MsgFlags::MSG_DONTWAIT) == Ok(1)
        {
            patience = patience.max(if byte == [ANNOTATING] { FOR_ANNOTATION } else { FOR_LAST_WORD });
        }
    }
}
