//! In the process that slurmd starts, as root, before and after a job's time on the node.

use wire::state::JobFolder;

use crate::spank::{Number, Spank};

/// Also when the plugin is disabled, since the job may have started before that.
pub fn epilog(spank: &Spank) {
    if let (Some(job), Some(uid)) = (spank.number(Number::Job), spank.number(Number::Uid)) {
        let _ = JobFolder::of(job, uid).remove();
    }
}
