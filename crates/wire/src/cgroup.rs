//! Where Slurm puts a step in the cgroup tree.
#![forbid(unsafe_code)]

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

const MOUNT: &str = "/sys/fs/cgroup";

/// For each hierarchy in which `proc_cgroup`, the text of /proc/PID/cgroup, puts a process inside a job, the
/// nearest cgroup outside it that can hold processes.
pub fn outside_job(proc_cgroup: &str) -> Vec<PathBuf> {
    let outside = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let named = |prefix: &str| {
            let mut ancestors = Path::new(path).ancestors();
            ancestors.find(|folder| folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix)))
        };
        Some(if controllers.is_empty() {
            // SCOPE/JOB/step_N/slurm, and slurmstepd's own idle process is in SCOPE/system.
            Path::new(MOUNT).join(named("step_")?.parent()?.with_file_name("system"))
        } else {
            // slurm[_NODE]/uid_U/job_J/...
            Path::new(MOUNT).join(controllers).join(named("uid_")?.parent()?.parent()?)
        })
    };
    proc_cgroup.lines().filter_map(outside).collect()
}

/// The `cgroup.procs` files through which a child of this process leaves the job. Left inside, a stuck child would
/// drain the node on Slurm 26.05 with cgroup v2, so it is better not started than started without these.
pub fn ways_out() -> Result<Vec<File>, String> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let open = |path: &Path| {
        let file = File::options().write(true).open(path);
        file.map_err(|error| format!("there is no way out of the job's cgroup: {}: {error}", path.display()))
    };
    outside_job(&own).iter().map(|folder| open(&folder.join("cgroup.procs"))).collect()
}

/// The name of the job's cgroup that `proc_cgroup` puts a process in: `job_N`, or from 26.05 an opaque id.
pub fn job_of(proc_cgroup: &str) -> Option<String> {
    let parts: Vec<&str> = proc_cgroup.split(['/', '\n']).collect();
    let job = parts.windows(2).find_map(|pair| match pair {
        [job, step] if step.starts_with("step_") => Some(job),
        [user, job] if user.starts_with("uid_") => Some(job),
        _ => None,
    });
    job.map(|job| (*job).to_owned())
}

/// The names of the job's cgroup and of the step in it, such as `job_12` and `batch`, if the process is in a step's.
pub fn step_of(proc_cgroup: &str) -> Option<(&str, &str)> {
    for line in proc_cgroup.lines() {
        let folders: Vec<&str> = line.split('/').skip(1).collect();
        // From the inside out, since a whole cluster can run in another's job.
        for pair in folders.windows(2).rev() {
            if let Some(step) = pair[1].strip_prefix("step_") {
                return Some((pair[0], step));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_leaves_only_the_hierarchies_that_hold_the_job() {
        let own = "5:freezer:/slurm_gpu01/uid_7/job_1\n4:cpu,cpuacct:/site/slurm/uid_7/job_1/step_0\n\
                   3:devices:/system.slice/slurmd.service\n1:name=systemd:/system.slice/slurmd.service\n0::/\n";
        assert_eq!(job_of(own).unwrap(), "job_1");
        assert_eq!(step_of(own), Some(("job_1", "0")));
        assert_eq!(step_of("0::/user.slice/user-7.slice/session-3.scope\n"), None);
        assert_eq!(outside_job(own), ["/sys/fs/cgroup/freezer", "/sys/fs/cgroup/cpu,cpuacct/site"].map(PathBuf::from));
    }

    #[test]
    fn v2_goes_to_the_system_leaf_whatever_the_job_is_called() {
        for job in ["job_12", "sEKNKTV3WPV500"] {
            let own = format!("0::/system.slice/slurmstepd.scope/{job}/step_batch/slurm\n");
            assert_eq!(job_of(&own).unwrap(), job);
            assert_eq!(step_of(&own), Some((job, "batch")));
            assert_eq!(outside_job(&own), [Path::new("/sys/fs/cgroup/system.slice/slurmstepd.scope/system")]);
        }
    }
}
