//! The plugin's own few lines. Findings go through the recorder.

use std::{ffi::CString, os::unix::net::UnixDatagram};

use wire::{state::JobFolder, step::Step, text::printable};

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

/// As a warning of the daemon facility. It is dropped if syslog is not reading; libc's `syslog`
/// would wait.
pub fn to_syslog(text: &str) {
    let packet = [b"<28>gpu-preflight: ", line(text).as_bytes()].concat();
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to(&packet, "/dev/log")
    });
}

/// Logs a fault of gpu-preflight's own that leaves the step without a recorder, once a job. Only
/// root can.
pub fn trouble(step: &Step, trouble: &str) {
    if JobFolder::create(step.job, step.uid).is_ok_and(|folder| !folder.is_first_to("trouble")) {
        return;
    }
    let line = format!("check-incomplete: job {} {trouble}", step.job);
    to_slurmd(&line);
    to_syslog(&line);
}
