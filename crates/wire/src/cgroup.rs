//! Where Slurm puts a step in the cgroup tree.
#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_leaves_only_the_hierarchies_that_hold_the_job() {
        let own = "5:freezer:/slurm_gpu01/uid_7/job_1\n4:cpu,cpuacct:/site/slurm/uid_7/job_1/step_0\n\
                   3:devices:/system.slice/slurmd.service\n1:name=systemd:/system.slice/slurmd.service\n0::/\n";
        assert_eq!(outside_job(own), ["/sys/fs/cgroup/freezer", "/sys/fs/cgroup/cpu,cpuacct/site"].map(PathBuf::from));
    }

    #[test]
    fn v2_goes_to_the_system_leaf_whatever_the_job_is_called() {
        for job in ["job_12", "sEKNKTV3WPV500"] {
            let own = format!("0::/system.slice/slurmstepd.scope/{job}/step_batch/slurm\n");
            assert_eq!(outside_job(&own), [Path::new("/sys/fs/cgroup/system.slice/slurmstepd.scope/system")]);
        }
    }
}
