//! What `selftest` saw of the real driver, and how each sighting compares with what we predict.

use serde::{Deserialize, Serialize};

use super::{
    devices::{Card, Devices},
    health::Health,
};
use crate::model::devices::GpuId;

pub const SCHEMA: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observations {
    pub schema: u32,
    pub version: String,
    pub in_job: bool,
    pub cgroup_version: u32,
    pub devices: Devices,
    /// From procfs, in PCI order, with the standing that NVML's readings give each.
    pub cards: Vec<Card>,
    /// The minor of each MIG instance's card.
    pub mig_instances: Vec<GpuId>,
    pub nvml: Health,
    pub nvml_ms: u64,
    pub trials: Vec<Trial>,
}

/// One `cuInit`, in a process of its own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trial {
    pub mask: Option<String>,
    pub order: Option<String>,
    /// `None` if libcuda could not be loaded, crashed or did not answer in time.
    pub status: Option<i32>,
    /// The PCI addresses of the devices, in CUDA's order.
    pub found: Vec<String>,
    pub ms: u64,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub question: String,
    pub predicted: String,
    pub observed: String,
    pub verdict: Agreement,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Agreement {
    Agrees,
    Differs,
    /// The checks say `unknown` here, so the driver's answer is only recorded.
    NotPredicted,
}
