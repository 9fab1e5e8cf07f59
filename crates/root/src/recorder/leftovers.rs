//! Disposes of a part that the job itself started, such as srun's selector, and that is stuck.
//!
//! Slurm waits for every process in a step's cgroups, and drains the node for one that cannot be
//! killed.

use std::{fs, path::Path, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use wire::{cgroup, child::NAME, step::Step};

/// A step that ended sooner has not waited out any part's deadline.
const SHORTEST_TO_GET_STUCK: Duration = Duration::from_millis(100);
/// In /proc/PID/status, the bit of a pending SIGKILL.
const KILL_IS_PENDING: u64 = 1 << (Signal::SIGKILL as u64 - 1);

pub fn take_out_of_job(step: &Step, lifetime: Duration) {
    if lifetime < SHORTEST_TO_GET_STUCK {
        return;
    }
    for folder in &step.cgroup_folders {
        for pid in processes_in(folder) {
            // A user can give any process that name, and gains nothing: it never runs again.
            if is_ours_and_killed(pid) && kill(pid, Signal::SIGKILL).is_ok() {
                let _ = cgroup::take_out_of_job(pid);
            }
        }
    }
}

fn processes_in(folder: &Path) -> Vec<Pid> {
    let lists = cgroup::process_lists(folder).into_iter().flat_map(fs::read_to_string);
    lists.flat_map(|list| list.lines().flat_map(str::parse).map(Pid::from_raw).collect::<Vec<_>>()).collect()
}

fn is_ours_and_killed(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field = |name| host::procfs::status_field(&status, name).unwrap_or_default();
    let is_killed = u64::from_str_radix(field("ShdPnd"), 16).is_ok_and(|pending| pending & KILL_IS_PENDING != 0);
    field("Name").as_bytes() == NAME.to_bytes() && (is_killed || field("State").starts_with('Z'))
}
