//! What a failed job asked of srun and of its MPI, and what it was allowed.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::quote::Quote;

/// One srun of the batch script.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SrunLine {
    /// By their long names.
    pub options: BTreeMap<String, String>,
    /// The `SLURM_*` variables, as the script has left them by then.
    pub variables: BTreeMap<String, String>,
}

/// The count of CPUs in a value of `SLURM_TRES_PER_TASK`, such as `cpu=4,gres/gpu=1`.
pub fn cpus_in(resources: &str) -> Option<u32> {
    resources
        .split(',')
        .find_map(|it| it.strip_prefix("cpu")?.get(1..)?.parse().ok())
}

/// The toolkit's program that an error line misses.
pub fn compiler_in(line: &Quote) -> &'static str {
    if line.contains("ptxas") {
        "ptxas"
    } else {
        "nvcc"
    }
}

/// A setting that ties MPI to a way of sending which it does not have here.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    /// Open MPI's choice among the components of one framework.
    Component { framework: String, origin: Origin },
    /// The variable names a libfabric provider for RDMA, and the node has no such device.
    Provider { variable: String, value: Quote },
    /// `UCX_NET_DEVICES` names none of the node's devices.
    UcxDevices { value: Quote },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    CommandLine(Quote),
    Variable(Quote),
    /// Open MPI says that the component was requested, and the script shows no request.
    Unseen,
}

/// A limit that came from the submitting shell, and the most that the job can raise it to.
#[derive(Clone, Debug, Deserialize)]
pub struct SoftLimit {
    pub soft: u64,
    pub hard: u64,
}

/// The `TMPDIR` of a program that could not make its temporary files.
#[derive(Clone, Debug, Deserialize)]
pub struct Tmpdir {
    pub path: Quote,
    /// The user can write in it on this node, or can create it.
    pub is_writable: bool,
}

/// The job's CPUs on this node, and all that Slurm hands out there.
#[derive(Clone, Debug, Deserialize)]
pub struct CpuShare {
    pub of_job: u32,
    pub of_node: u32,
}

/// What shows that a crash came of the limit on the stack.
#[derive(Clone, Debug, Deserialize)]
pub struct Overflow {
    /// The bytes of a function that takes more than the limit. Without one, the sign is the silence of
    /// a runtime that reports any other segmentation fault, and needs room on the stack to do so.
    pub frame: Option<u64>,
    pub has_threads: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct MpirunCall {
    /// `None` also if anything may let it start more than it has slots.
    pub ranks: Option<u32>,
    /// Its caller has started MPI, and passes on the variables that this has set.
    pub has_callers_variables: bool,
}
