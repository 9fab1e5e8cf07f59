//! The processes of the step that this process is in.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use super::process::status_field;

/// A step's cgroups change only while its tasks start.
const SWEEPS_PER_LISTING: u32 = 16;
const MOST_THREADS: usize = 16;
/// In the flags of /proc/PID/stat.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

pub enum Members {
    Cgroup {
        top: PathBuf,
        lists: Vec<PathBuf>,
        sweeps: u32,
    },
    /// Without a cgroup: the descendants of those that are known.
    Family(Vec<u32>),
}

/// In few system calls, since it is done for every process and second.
fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn pids_in(path: impl AsRef<Path>) -> Vec<u32> {
    read(path).unwrap_or_default().split_ascii_whitespace().flat_map(str::parse).collect()
}

impl Members {
    /// `task` is one of the step's tasks.
    pub fn of_step(task: u32) -> Self {
        match step_cgroup(&read("/proc/self/cgroup").unwrap_or_default()) {
            Some(top) => Self::Cgroup { top, lists: Vec::new(), sweeps: 0 },
            // The task's parent is slurmstepd, which is the other tasks' too.
            None => Self::Family([task].into_iter().chain(Glance::of(task).map(|task| task.parent)).collect()),
        }
    }

    pub fn list(&mut self) -> Vec<u32> {
        let mut pids = match self {
            Self::Cgroup { top, lists, sweeps } => {
                if *sweeps < 3 || *sweeps % SWEEPS_PER_LISTING == 0 {
                    *lists = process_lists(top);
                }
                *sweeps = sweeps.wrapping_add(1);
                lists.iter().flat_map(pids_in).collect()
            }
            Self::Family(known) => {
                let mut left = std::mem::take(known);
                while let Some(pid) = left.pop() {
                    let Some(threads) =
                        fs::read_dir(format!("/proc/{pid}/task")).ok().filter(|_| !known.contains(&pid))
                    else {
                        continue;
                    };
                    known.push(pid);
                    left.extend(
                        threads.flatten().take(MOST_THREADS).flat_map(|thread| pids_in(thread.path().join("children"))),
                    );
                }
                known.clone()
            }
        };
        pids.retain(|pid| *pid != std::process::id());
        pids
    }
}

/// Any hierarchy that has the step will do. Without `proctrack/cgroup`, `task/cgroup` still makes one.
fn step_cgroup(proc_cgroup: &str) -> Option<PathBuf> {
    proc_cgroup.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let is_step =
            |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("step_"));
        Some(Path::new("/sys/fs/cgroup").join(controllers).join(Path::new(path).ancestors().find(is_step)?))
    })
}

fn process_lists(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    inner.flat_map(|entry| process_lists(&entry.path())).chain([folder.join("cgroup.procs")]).collect()
}

pub fn shares_our_cgroups(pid: u32) -> bool {
    read(format!("/proc/{pid}/cgroup")) == read("/proc/self/cgroup")
}

/// The little of a process that shows whether it has run or loaded something new.
pub struct Glance {
    pub name: String,
    pub parent: u32,
    /// The sizes of its executable and of its libraries.
    code: (String, String),
}

impl Glance {
    /// `None` if it has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let status = read(format!("/proc/{pid}/status"))?;
        let field = |name: &str| status_field(&status, name).map(str::to_owned);
        Some(Self {
            name: field("Name")?,
            parent: field("PPid")?.parse().ok()?,
            code: (field("VmExe")?, field("VmLib")?),
        })
    }

    pub fn has_same_code(&self, other: &Self) -> bool {
        self.code == other.code
    }

    pub fn is_fork_of(&self, pid: u32, parent: &Self) -> bool {
        let flags = || read(format!("/proc/{pid}/stat"))?.rsplit_once(") ")?.1.split(' ').nth(6)?.parse::<u64>().ok();
        self.has_same_code(parent) && flags().is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_is_found_in_either_version_and_its_absence_too() {
        let v1 = "6:cpu:/system.slice\n5:freezer:/slurm/uid_7/job_1/step_batch\n0::/";
        let v2 = "0::/system.slice/slurmstepd.scope/job_1/step_0/user/task_0";
        assert_eq!(step_cgroup(v1).unwrap(), Path::new("/sys/fs/cgroup/freezer/slurm/uid_7/job_1/step_batch"));
        assert_eq!(step_cgroup(v2).unwrap(), Path::new("/sys/fs/cgroup/system.slice/slurmstepd.scope/job_1/step_0"));
        assert_eq!(step_cgroup("0::/system.slice/slurmd.service"), None);
    }
}
