//! Tells whose a process on a GPU is, from what the kernel says of it. Nothing of the user's own is
//! read.

use std::fs;

use preflight_core::model::health::{Holder, Role};

/// As the kernel names them, which is cut at 15 bytes. Any process can take a name, so these need a
/// system uid too.
const DAEMONS: [&str; 6] = [
    "dcgm-exporter",
    "nv-fabricmanage",
    "nv-hostengine",
    "nvidia-imex",
    "nvidia-persiste",
    "nvvs",
];
const FIRST_USER: u32 = 1000;
/// These also run as the user that they serve.
const SERVERS: [&str; 4] = ["Xorg", "Xwayland", "gnome-shell", "nvidia-cuda-mps"];

struct Process {
    pid: u32,
    name: String,
    parent: u32,
    uid: u32,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let number = |name: &str| field(name)?.split_whitespace().next()?.parse().ok();
        Some(Self {
            pid,
            name: field("Name:")?.to_owned(),
            parent: number("PPid:")?,
            uid: number("Uid:")?,
        })
    }

    fn is_stepd(&self) -> bool {
        self.uid == 0 && self.name.starts_with("slurmstepd")
    }

    fn job(&self) -> Option<String> {
        wire::cgroup::job_of(&fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).ok()?)
    }

    /// A cancelled job's survivors stay in its cgroup, but its slurmstepd is gone.
    fn is_in_live_job(&self) -> bool {
        let mut ancestors = std::iter::successors(Self::read(self.parent), |process| {
            Self::read(process.parent)
        });
        ancestors.any(|process| process.is_stepd())
            || self.job().is_some_and(|job| {
                let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
                let mut all =
                    pids.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?));
                all.any(|process| process.is_stepd() && process.job().as_ref() == Some(&job))
            })
    }
}

/// `None` if the process has ended, or is in another pid namespace.
pub fn identify(pid: u32, bytes: Option<u64>) -> Option<Holder> {
    let process = Process::read(pid)?;
    let role = match &process {
        Process {
            name,
            uid: ..FIRST_USER,
            ..
        } if DAEMONS.contains(&name.as_str()) || name == "X" => Role::Service,
        Process { name, .. } if SERVERS.contains(&name.as_str()) => Role::Service,
        process if process.is_in_live_job() => Role::Job,
        _ => Role::Stranger,
    };
    let who = (role == Role::Stranger).then(|| {
        let owner = host::step::user_name(process.uid).map(|name| format!("{name}, "));
        format!(
            "pid {pid} ({}) of {}uid {}",
            process.name,
            owner.unwrap_or_default(),
            process.uid
        )
    });
    Some(Holder { role, bytes, who })
}
