//! What an MPI library does under each of Slurm's interfaces, and what it finds around it.

use std::fmt;

use serde::{Deserialize, Serialize};
pub use wire::pmi::Connection;

pub const TYPE: &str = "SLURM_MPI_TYPE";
pub const INTEL_LIBRARY: &str = "I_MPI_PMI_LIBRARY";
pub const CRAY_GPU_SWITCH: &str = "MPICH_GPU_SUPPORT_ENABLED";
/// srun reads it as `--overlap`.
pub const OVERLAP: &str = "SLURM_OVERLAP";
/// By these MPICH knows of a PMIx server.
pub const PMIX_VARIABLES: [&str; 3] = ["PMIX_NAMESPACE", "PMIX_RANK", "PMIX_VERSION"];
/// What a PMIx server, Open MPI and Hydra give a process that runs under them. A user sets none of them but
/// `OMPI_MCA_ess` and `OMPI_MCA_pmix`, which Open MPI then overwrites.
#[rustfmt::skip]
pub const OF_RUNNING_MPI: [&str; 28] = [
    INSIDE_HYDRA, "OMPI_MCA_ess", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_ess_base_vpid", "OMPI_MCA_orte_bound_at_launch",
    "OMPI_MCA_orte_hnp_uri", "OMPI_MCA_orte_jobfam_session_dir", "OMPI_MCA_orte_launch",
    "OMPI_MCA_orte_local_daemon_uri", "OMPI_MCA_orte_precondition_transports", "OMPI_MCA_orte_top_session_dir",
    "OMPI_MCA_pmix", "OMPI_UNIVERSE_SIZE", "ORTE_SCHIZO_DETECTION", "PMIX_DSTORE_21_BASE_PATH",
    "PMIX_DSTORE_ESH_BASE_PATH", "PMIX_GDS_MODULE", "PMIX_HOSTNAME", "PMIX_NAMESPACE", "PMIX_RANK",
    "PMIX_SERVER_TMPDIR", "PMIX_SERVER_URI2", "PMIX_SERVER_URI21", "PMIX_SERVER_URI3", "PMIX_SERVER_URI4",
    "PMIX_SERVER_URI41", "PMIX_VERSION", "PRTE_LAUNCHED",
];
/// With this one, MPICH's `mpiexec` hangs.
pub const INSIDE_HYDRA: &str = "HYDI_CONTROL_FD";
/// With this one, Open MPI 4's `mpirun` exits without a word.
pub const INSIDE_ORTE: &str = "OMPI_MCA_orte_launch";
/// What mpirun starts on each node, through srun.
pub const DAEMONS: [&str; 4] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy"];
/// Carries a `Choice` from srun to the nodes. Slurm exports names that start like this even under
/// `--export=NONE`.
pub const CHOICE: &str = "SLURM_GPU_PREFLIGHT_MPI";

/// A process management interface, as `srun --mpi` names it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pmi {
    None,
    Pmi2,
    Pmix,
}

impl Pmi {
    /// `None` for a type that is not covered, such as Cray's.
    pub fn of_type(name: &str) -> Option<Self> {
        match name {
            "none" | "openmpi" => Some(Self::None),
            "pmi2" => Some(Self::Pmi2),
            _ => (name == "pmix" || name.starts_with("pmix_v")).then_some(Self::Pmix),
        }
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    /// Open MPI 4 and older, which looks for a PMI server whenever `SLURM_STEP_ID` is set.
    Orte,
    OpenMpi,
    /// MVAPICH too.
    Mpich,
    Intel,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mpi {
    pub name: String,
    pub family: Family,
    pub library: String,
    /// The program or script that starts it.
    pub user: String,
    /// The Python module whose import starts it.
    pub module: Option<String>,
    pub none: Start,
    pub pmi2: Start,
    pub pmix: Start,
    /// It takes to PMIx only if the type is `pmix` to the letter, and runs solo under `pmix_v5`.
    pub needs_plain_pmix: bool,
    /// Values of `I_MPI_PMI_LIBRARY` that make it work, best first. Empty if the user has set one.
    pub cures: Vec<(Pmi, String)>,
    /// A variable that changes how it starts, in ways that its files do not show. The rest is then
    /// true only without that.
    pub steered_by: Option<String>,
}

impl Mpi {
    /// `kind` is a value of `--mpi`.
    pub fn under(&self, kind: &str) -> Start {
        match Pmi::of_type(kind) {
            Some(Pmi::None) => self.none,
            Some(Pmi::Pmi2) => self.pmi2,
            Some(Pmi::Pmix) if self.needs_plain_pmix && kind != "pmix" => Start::Solo,
            Some(Pmi::Pmix) => self.pmix,
            None => Start::Unknown,
        }
    }

    /// Each family's own interface comes first.
    fn that(&self, start: Start) -> impl Iterator<Item = Pmi> {
        let order = match self.family {
            Family::Orte | Family::OpenMpi => [Pmi::Pmix, Pmi::Pmi2, Pmi::None],
            _ => [Pmi::Pmi2, Pmi::Pmix, Pmi::None],
        };
        order
            .into_iter()
            .filter(move |pmi| self.under(&pmi.to_string()) == start)
    }

    pub fn working(&self) -> impl Iterator<Item = Pmi> {
        self.that(Start::Works)
    }

    /// One line on what each `--mpi` does.
    pub fn outlook(&self, around: &Surroundings) -> String {
        let flag = |pmi| {
            format!(
                "--mpi={pmi}{}",
                if around.lacks(pmi) {
                    " (which this Slurm lacks)"
                } else {
                    ""
                }
            )
        };
        let parts = [
            (Start::Works, "works with"),
            (Start::Aborts, "aborts with"),
            (Start::Solo, "runs as separate copies with"),
            (Start::Unknown, "cannot be predicted with"),
        ];
        let parts = parts.into_iter().filter_map(|(start, words)| {
            let flags: Vec<String> = self.that(start).map(flag).collect();
            (!flags.is_empty()).then(|| format!("{words} {}", flags.join(" or ")))
        });
        format!(
            "{} ({}) {}",
            self.name,
            self.library,
            parts.collect::<Vec<_>>().join("; ")
        )
    }
}

/// The `mpirun` that starts the program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launcher {
    pub path: String,
    /// Open MPI's, which serves PMIx. Otherwise it is Hydra, from MPICH, MVAPICH or Intel.
    pub is_open_mpi: bool,
    pub ranks: Option<u32>,
}

/// A task from which MPI programs may be started later.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shell {
    Terminal,
    /// A Jupyter server.
    Notebook,
    Kernel,
    BatchScript,
    /// A command that a batch script hands to `run` or `check`.
    BatchCommand,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    pub shell: Option<Shell>,
    /// The terminal's shell was given nothing to run. The step's other tasks have no input, so
    /// theirs end at once.
    pub is_bare_terminal: bool,
    /// `None` if `PMI_FD` is not set, or the socket cannot be seen from here.
    pub connection: Option<Connection>,
    /// The shell may have no remote shell to name, without which Open MPI 4 starts under a server
    /// and never alone.
    pub lacks_ssh: bool,
    /// The types whose plugins Slurm has and can load. `None` if that is not needed, or not known.
    pub installed: Option<Vec<Pmi>>,
    /// Present where there is an RDMA device and a limit.
    pub memlock: Option<Memlock>,
    /// Looked into where a variable demands GPU support, and after a failure.
    pub without_gpu: Option<WithoutGpu>,
    /// Looked for where the step's type does not suit the program.
    pub srun_wrapper: Option<SrunWrapper>,
    /// Looked into after a failure of several ranks.
    pub lacks_mpi4py: bool,
    /// Those of `OF_RUNNING_MPI` that a batch job has from the process that submitted it.
    pub inherited: Vec<String>,
}

impl Surroundings {
    pub fn lacks(&self, pmi: Pmi) -> bool {
        self.installed
            .as_ref()
            .is_some_and(|installed| !installed.contains(&pmi))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memlock {
    pub device: String,
    /// What the program will get.
    pub bytes: u64,
    /// The node would allow more: the limit comes from the shell that submitted the job.
    pub is_inherited: bool,
}

/// An MPI that cannot be given GPU memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WithoutGpu {
    pub library: String,
    pub lack: GpuLack,
    pub request: Option<GpuRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GpuLack {
    NotBuilt,
    /// Cray's MPI leaves the GPU to a library that the program must link.
    TransportNotLinked,
    /// This variable would switch it on.
    SwitchedOff {
        variable: String,
    },
}

/// A variable that asks for GPU support.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuRequest {
    pub variable: String,
    /// The MPI itself reads it, and aborts without the support.
    pub is_binding: bool,
}

/// A script that stands before srun on the `PATH`, and chooses its `--mpi`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SrunWrapper {
    pub path: String,
    /// `None` if the script has taken its place.
    pub real: Option<String>,
}

/// What srun knows of the step's type, and a node cannot see.
#[derive(Debug, PartialEq)]
pub enum Choice<'a> {
    NoneOnPurpose,
    Replaced { old: &'a str, new: &'a str },
}

impl<'a> Choice<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let replaced = text
            .split_once("-for-")
            .map(|(new, old)| Self::Replaced { old, new });
        replaced.or((text == "none").then_some(Self::NoneOnPurpose))
    }
}

impl fmt::Display for Choice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoneOnPurpose => f.write_str("none"),
            Self::Replaced { old, new } => write!(f, "{new}-for-{old}"),
        }
    }
}
