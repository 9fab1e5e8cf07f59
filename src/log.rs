//! The plugin's own few lines. Findings go through the recorder.

use std::{ffi::CString, os::unix::net::UnixDatagram};

use wire::text::printable;

use crate::spank::sys;

fn line(text: &str) -> CString {
    CString::new(printable(text, 2000)).unwrap_or_default()
}

/// On the stderr of srun, sbatch or salloc. On a node it would reach the job's stderr.
pub fn to_submitter(text: &str) {
    // SAFETY: the format takes one string.
    unsafe { sys::slurm_error(c"%s".as_ptr(), line(text).as_ptr()) }
}

pub fn to_slurmd(text: &str) {
    // SAFETY: the format takes one string.
    unsafe { sys::slurm_info(c"gpu-preflight: %s".as_ptr(), line(text).as_ptr()) }
}

/// As a warning of the daemon facility. It is dropped if syslog is not reading; libc's `syslog` would wait.
pub fn to_syslog(text: &str) {
    let packet = [b"<28>gpu-preflight: ", line(text).as_bytes()].concat();
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to(&packet, "/dev/log")
    });
}
