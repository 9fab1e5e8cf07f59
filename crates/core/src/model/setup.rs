//! What Slurm's configuration says of this node.

use serde::{Deserialize, Serialize};

use super::devices::DeviceFile;
use crate::model::devices::GpuId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub gres: Gres,
    /// `task/cgroup` with `ConstrainDevices=yes`. Slurm numbers masks by this, whether or not it
    /// works.
    pub confined: bool,
    pub task_prolog: bool,
    pub mpi_default: Option<String>,
}

/// Slurm's list of this node's GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gres {
    /// Those that gres.conf names files for.
    pub entries: Vec<Entry>,
    /// Slurm's numbers are positions in `entries`.
    pub ordered: bool,
    pub autodetect: Option<String>,
    /// Slurm sets `CUDA_VISIBLE_DEVICES`, and whether it writes UUIDs there.
    pub sets_mask: bool,
    pub uuid_mask: bool,
}

impl Gres {
    /// Slurm knows which devices it hands out. With counts only, it tells a job nothing about its
    /// GPUs.
    pub fn is_managed(&self) -> bool {
        !self.entries.is_empty() || self.autodetect.is_some()
    }

    /// Every GPU that Slurm hands out on this node is NVIDIA's.
    pub fn is_all_nvidia(&self, has_nvidia: bool) -> bool {
        if self.entries.is_empty() {
            return detects_nvidia(self.autodetect.as_deref(), || has_nvidia);
        }
        self.entries.iter().all(|entry| entry.minor().is_some())
    }

    pub fn minors(&self) -> Vec<GpuId> {
        self.entries.iter().filter_map(Entry::minor).collect()
    }
}

/// Whether this value of AutoDetect gives Slurm NVIDIA's cards. `full` looks for those first, and
/// then for others.
pub fn detects_nvidia(autodetect: Option<&str>, has_nvidia: impl FnOnce() -> bool) -> bool {
    match autodetect {
        Some("nvml" | "nvidia") => true,
        Some("full") => has_nvidia(),
        _ => false,
    }
}

/// One GPU or MIG instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry(pub Vec<DeviceFile>);

impl Entry {
    pub fn minor(&self) -> Option<GpuId> {
        self.0.iter().find_map(|file| file.minor)
    }

    pub fn is_mig(&self) -> bool {
        self.0.iter().any(|file| file.path.contains("nvidia-cap"))
    }
}
