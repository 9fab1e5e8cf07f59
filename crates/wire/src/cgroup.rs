//! Where Slurm puts a step in the cgroup tree.
#![forbid(unsafe_code)]

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::unistd::Pid;

use crate::step::StepId;

const MOUNT: &str = "/sys/fs/cgroup";

/// The controllers and the path in a line of /proc/PID/cgroup.
fn hierarchy(line: &str) -> Option<(&str, &Path)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    Some((controllers, Path::new(path)))
}

/// The innermost folder of `path` whose name starts so.
fn folder_named<'a>(path: &'a Path, prefix: &str) -> Option<&'a Path> {
    path.ancestors().find(|folder| {
        folder
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(prefix))
    })
}

/// For each hierarchy in which `proc_cgroup`, the text of /proc/PID/cgroup, puts a process inside a
/// job, the nearest cgroup outside it that can hold processes.
fn outside_job(proc_cgroup: &str) -> Vec<PathBuf> {
    let outside = |(controllers, path): (&str, &Path)| {
        let folder = if controllers.is_empty() {
            // SCOPE/JOB/step_N/slurm, and slurmstepd's own idle process is in SCOPE/system.
            folder_named(path, "step_")?
                .parent()?
                .with_file_name("system")
        } else {
            // slurm[_NODE]/uid_U/job_J/...
            folder_named(path, "uid_")?.parent()?.parent()?.to_owned()
        };
        Some(Path::new(MOUNT).join(controllers).join(folder))
    };
    proc_cgroup
        .lines()
        .filter_map(hierarchy)
        .filter_map(outside)
        .collect()
}

/// Moves a process out of any job's cgroups. Only root can.
pub fn take_out_of_job(pid: Pid) -> io::Result<()> {
    // If only a stuck thread is left of it, the process's own entry no longer shows where that is.
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let places = threads.map(|thread| {
        outside_job(&fs::read_to_string(thread.path().join("cgroup")).unwrap_or_default())
    });
    for folder in places.max_by_key(Vec::len).unwrap_or_default() {
        let path = folder.join("cgroup.procs");
        let moved = fs::write(&path, pid.to_string());
        moved.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", path.display()))
        })?;
    }
    Ok(())
}

/// The folders that hold the processes of the step `id`, from slurmstepd's own /proc/PID/cgroup.
pub fn folders_of_step(proc_cgroup: &str, id: StepId) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for (controllers, path) in proc_cgroup.lines().filter_map(hierarchy) {
        let folder = match (folder_named(path, "step_"), folder_named(path, "job_")) {
            (Some(step), _) => step.to_owned(),
            // In v1's freezer, slurmstepd keeps itself above the step.
            (None, Some(job)) => job.join(format!("step_{id}")),
            (None, None) => continue,
        };
        folders.push(Path::new(MOUNT).join(controllers).join(folder));
    }
    folders
}

/// The `cgroup.procs` of `folder` and of all the cgroups inside it.
pub fn process_lists(folder: &Path) -> Vec<PathBuf> {
    let mut lists = vec![folder.join("cgroup.procs")];
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            lists.extend(process_lists(&entry.path()));
        }
    }
    lists
}

/// The name of the job's cgroup that `proc_cgroup` puts a process in: `job_N`, or from 26.05 an
/// opaque id.
pub fn job_of(proc_cgroup: &str) -> Option<String> {
    let parts: Vec<&str> = proc_cgroup.split(['/', '\n']).collect();
    let job = parts.windows(2).find_map(|pair| match pair {
        [job, step] if step.starts_with("step_") => Some(job),
        [user, job] if user.starts_with("uid_") => Some(job),
        _ => None,
    });
    job.map(|job| (*job).to_owned())
}

/// The names of the job's cgroup and of the step in it, such as `job_12` and `batch`, if the
/// process is in a step's.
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
        let own = "5:freezer:/slurm_gpu01/uid_7/job_1\n4:cpu,cpuacct:/site/slurm/uid_7/job_1/\
                   step_0\n3:devices:/system.slice/slurmd.service\n1:name=systemd:/system.slice/\
                   slurmd.service\n0::/\n";
        assert_eq!(job_of(own).unwrap(), "job_1");
        assert_eq!(step_of(own), Some(("job_1", "0")));
        assert_eq!(
            folders_of_step(own, StepId::Srun(0))[0],
            Path::new("/sys/fs/cgroup/freezer/slurm_gpu01/uid_7/job_1/step_0")
        );
        assert_eq!(
            step_of("0::/user.slice/user-7.slice/session-3.scope\n"),
            None
        );
        assert_eq!(
            outside_job(own),
            ["/sys/fs/cgroup/freezer", "/sys/fs/cgroup/cpu,cpuacct/site"].map(PathBuf::from)
        );
    }

    #[test]
    fn v2_goes_to_the_system_leaf_whatever_the_job_is_called() {
        for job in ["job_12", "sEKNKTV3WPV500"] {
            let own = format!("0::/system.slice/slurmstepd.scope/{job}/step_batch/slurm\n");
            assert_eq!(job_of(&own).unwrap(), job);
            assert_eq!(step_of(&own), Some((job, "batch")));
            assert_eq!(
                outside_job(&own),
                [Path::new(
                    "/sys/fs/cgroup/system.slice/slurmstepd.scope/system"
                )]
            );
        }
    }
}
