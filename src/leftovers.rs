//! Disposes of a part that the job itself started, such as srun's selector, and that is stuck.
//!
//! Slurm waits for every process in a step's cgroups, and drains the node for one that cannot be
//! killed.
#![forbid(unsafe_code)]

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use wire::{cgroup, child::NAME, step::Step};

/// After the step's last task, when Slurm is about to kill whatever is left.
pub fn take_out_of_job(step: &Step) {
    // Every hierarchy has the same processes.
    let Some(folder) = step.cgroup_folders.first() else {
        return;
    };
    for list in cgroup::process_lists(folder) {
        for pid in fs::read_to_string(list)
            .unwrap_or_default()
            .lines()
            .flat_map(str::parse)
            .map(Pid::from_raw)
        {
            // A user can give any process that name, and gains nothing: it never runs again.
            if has_our_name(pid) && kill(pid, Signal::SIGKILL).is_ok() {
                let _ = cgroup::take_out_of_job(pid);
            }
        }
    }
}

fn has_our_name(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim_ascii_end() == NAME.to_bytes())
}
