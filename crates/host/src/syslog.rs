//! Lines to the node's syslog, under the tag `gpu-preflight` and the daemon facility.

use std::{io, os::unix::net::UnixDatagram, time::Duration};

use preflight_core::model::record::Verdict;
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};

/// The crate's own socket would wait for ever on a syslog that has stopped reading.
const PATIENCE: Duration = Duration::from_millis(200);

pub fn send(verdict: Verdict, line: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.connect("/dev/log")?;
    let format = Formatter3164 {
        facility: Facility::LOG_DAEMON,
        hostname: None,
        process: "gpu-preflight".into(),
        pid: std::process::id(),
    };
    let mut logger = Logger::new(LoggerBackend::Unix(socket), format);
    let sent = match verdict {
        Verdict::Error => logger.err(line),
        Verdict::Warning | Verdict::Unknown => logger.warning(line),
        Verdict::Repaired => logger.notice(line),
        Verdict::Ok => logger.info(line),
    };
    sent.map_err(|error| io::Error::other(error.to_string()))
}

/// A plain line about a fault of gpu-preflight's own.
pub fn trouble(job: Option<u32>, trouble: &str) {
    let job = job.map(|job| format!("job {job} ")).unwrap_or_default();
    let _ = send(
        Verdict::Unknown,
        &format!(
            "check-incomplete: {job}{}",
            wire::text::printable(trouble, 2000)
        ),
    );
}
