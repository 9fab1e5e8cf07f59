//! Where findings go: the terminal, the logs and the job's record in Slurm.
#![forbid(unsafe_code)]

pub mod annotation;
pub mod audit;
pub mod drain;
pub mod file;
pub mod message;
pub mod ration;
pub mod report;
pub mod syslog;

use crate::model::{config::Log, record::Record};

/// Writes `record` wherever the site wants it. One place's failure does not keep it from the other.
pub fn log(record: &Record, settings: &Log) {
    let line = record.line();
    if settings.syslog {
        let _ = syslog::send(record.verdict, &line);
    }
    if !settings.file.as_os_str().is_empty()
        && let Err(error) = file::append(&settings.file, &line, settings.max_bytes)
    {
        syslog::trouble(record.job, &format!("not recorded in {}: {error}", settings.file.display()));
    }
}
