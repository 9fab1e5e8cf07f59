//! The node's GPUs, as this process can see and reach them.

use serde::{Deserialize, Serialize};

/// What `access(R_OK|W_OK)` says of a device file. It asks the cgroup, and never enters the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    #[default]
    Missing,
    Reachable,
    DeniedByMode {
        mode: u32,
        uid: u32,
        gid: u32,
    },
    DeniedByCgroup,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceFile {
    pub path: String,
    /// The N of `/dev/nvidiaN`, which is what identifies an NVIDIA GPU here. `None` for any other file.
    pub minor: Option<u32>,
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
    /// A setuid nvidia-modprobe is there to make missing nodes on demand. Asked only when one is missing.
    pub made_on_demand: bool,
}

impl Devices {
    pub fn reachable(&self) -> Vec<u32> {
        self.gpus.iter().filter(|gpu| gpu.access == Access::Reachable).filter_map(|gpu| gpu.minor).collect()
    }

    pub fn has_nvidia(&self) -> bool {
        !self.gpus.is_empty() || !self.addresses.is_empty()
    }

    pub fn lacks_nodes(&self) -> bool {
        self.gpus.len() < self.addresses.len()
    }

    /// Nothing but a cgroup stands between the process and any GPU, so that counting the reachable ones is enough.
    pub fn is_plain(&self) -> bool {
        let by_mode = self.gpus.iter().any(|gpu| matches!(gpu.access, Access::DeniedByMode { .. }));
        !(self.other_vendor || self.lacks_nodes() || by_mode)
    }
}

/// One GPU's identity. Reading it can block, so it is gathered only when counting is not enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub address: String,
    pub minor: u32,
    pub uuid: Option<String>,
    pub model: Option<String>,
    /// Its compute capability, which only NVML tells.
    pub capability: Option<(u32, u32)>,
    /// The driver was told to leave it alone, so CUDA does not count it.
    pub excluded: bool,
    pub standing: Standing,
}

/// Whether CUDA gives a card a number. It passes over one that it cannot use, and numbers the rest without it.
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
pub fn paths(minors: &[u32]) -> String {
    minors.iter().map(|minor| format!("/dev/nvidia{minor}")).collect::<Vec<_>>().join(", ")
}
