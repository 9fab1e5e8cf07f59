//! The program that a task will run, and what its libraries can do.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    /// The executable, past any shebang and `env`.
    pub path: String,
    /// What shows that it needs CUDA. Asked only in a step without GPUs.
    pub needs_cuda: Option<String>,
    /// Present if it calls `MPI_Init` itself.
    pub mpi: Option<Mpi>,
}

/// A process management interface, as `srun --mpi` names it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pmi {
    None,
    Pmi2,
    Pmix,
}

impl fmt::Display for Pmi {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Pmi2 => "pmi2",
            Self::Pmix => "pmix",
        })
    }
}

/// What `MPI_Init` does under one interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    Works,
    Aborts,
    /// Each task takes itself for the only one.
    Solo,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mpi {
    pub name: String,
    pub library: String,
    pub none: Start,
    pub pmi2: Start,
    pub pmix: Start,
}

impl Mpi {
    pub fn under(&self, pmi: Pmi) -> Start {
        match pmi {
            Pmi::None => self.none,
            Pmi::Pmi2 => self.pmi2,
            Pmi::Pmix => self.pmix,
        }
    }

    pub fn working(&self) -> impl Iterator<Item = Pmi> {
        [Pmi::Pmix, Pmi::Pmi2, Pmi::None].into_iter().filter(|pmi| self.under(*pmi) == Start::Works)
    }
}

/// What a real `cuInit` did under the job's environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CudaTrial {
    /// The PCI addresses of the devices, in CUDA's order.
    Found(Vec<String>),
    Failed(String),
}
