//! Writes a record wherever the site wants it.
#![forbid(unsafe_code)]

use host::syslog;
use preflight_core::model::{config::Log, record::Record};

use crate::log_file;

/// One place's failure does not keep it from the other.
pub fn write(record: &Record, settings: &Log) {
    let line = record.line();
    if settings.syslog {
        let _ = syslog::send(record.verdict, &line);
    }
    if !settings.file.as_os_str().is_empty()
        && let Err(error) = log_file::append(&settings.file, &line, settings.max_bytes)
    {
        syslog::trouble(
            record.job,
            &format!("not recorded in {}: {error}", settings.file.display()),
        );
    }
}
