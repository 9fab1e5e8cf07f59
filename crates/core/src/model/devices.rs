//! The node's GPUs, as this process can see and reach them.

use std::fmt;

use serde::{Deserialize, Serialize};
pub use wire::observation::Access;

/// One GPU of the node. It is shown as its device file, and saved as that file's minor number.
///
/// Slurm's numbers and CUDA's are positions in lists, and are plain integers here.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct GpuId(u32);

impl GpuId {
    pub fn from_minor(minor: u32) -> Self {
        Self(minor)
    }

    /// `None` for anything but `/dev/nvidiaN`.
    pub fn of_path(path: &str) -> Option<Self> {
        path.strip_prefix("/dev/nvidia")?.parse().ok().map(Self)
    }

    pub fn minor(self) -> u32 {
        self.0
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "/dev/nvidia{}", self.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceFile {
    pub path: String,
    /// `None` for a file that is not an NVIDIA GPU.
    pub minor: Option<GpuId>,
    pub access: Access,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    /// The `/dev/nvidiaN` that exist, by minor.
    pub gpus: Vec<DeviceFile>,
    pub control: DeviceFile,
    pub uvm: DeviceFile,
    /// The PCI addresses that the driver lists, in order. No cgroup filters them.
    pub addresses: Vec<String>,
    pub driver: Option<String>,
    /// The node also has a GPU driver of another vendor.
    pub other_vendor: bool,
    /// `/dev` is not the one that the rest of the machine has. Asked only when a node is missing.
    pub private_dev: bool,
    /// A setuid nvidia-modprobe is there to make missing nodes on demand. Asked only when one is
    /// missing.
    pub made_on_demand: bool,
}

impl Devices {
    pub fn reachable(&self) -> Vec<GpuId> {
        self.gpus
            .iter()
            .filter(|gpu| gpu.access == Access::Reachable)
            .filter_map(|gpu| gpu.minor)
            .collect()
    }

    pub fn has_nvidia(&self) -> bool {
        !self.gpus.is_empty() || !self.addresses.is_empty()
    }

    pub fn lacks_nodes(&self) -> bool {
        self.gpus.len() < self.addresses.len()
    }

    /// Nothing but a cgroup stands between the process and any GPU, so that counting the reachable
    /// ones is enough.
    pub fn is_plain(&self) -> bool {
        let by_mode = self
            .gpus
            .iter()
            .any(|gpu| matches!(gpu.access, Access::DeniedByMode { .. }));
        !(self.other_vendor || self.lacks_nodes() || by_mode)
    }
}

/// One GPU's identity. Reading it can block, so it is gathered only when counting is not enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub address: String,
    pub minor: GpuId,
    pub uuid: Option<String>,
    pub model: Option<String>,
    /// Its compute capability, which only NVML tells.
    pub capability: Option<(u32, u32)>,
    /// The driver was told to leave it alone, so CUDA does not count it.
    pub excluded: bool,
    pub standing: Standing,
}

/// Whether CUDA gives a card a number. It passes over one that it cannot use, and numbers the rest
/// without it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// Facts that were saved without a standing were judged as if every card had this one.
    #[default]
    Counted,
    Skipped,
    /// It was not examined, or drivers differ on it.
    Unknown,
}

/// "/dev/nvidia0, /dev/nvidia2".
pub fn paths(gpus: &[GpuId]) -> String {
    gpus.iter()
        .map(GpuId::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}
