//! Why a job failed. A known line of its output, or the way that it ended, picks the causes to
//! test, and the node's facts decide among them.

mod complaint;
pub mod last_words;
pub mod lines;
mod output;
pub mod quote;
pub mod settings;
pub mod symptom;

use std::collections::BTreeMap;

use serde::Deserialize;

use self::{
    last_words::LastWords,
    lines::Hit,
    quote::Quote,
    settings::{CpuShare, MpirunCall, Overflow, SoftLimit, SrunLine, Tmpdir, Transport},
    symptom::Symptom,
};
use crate::{
    checks,
    code::{Code, Severity},
    model::{
        facts::Facts,
        finding::Finding,
        geometry::Geometry,
        mpi::Pmi,
        software::{Build, Kind},
    },
    rules,
};

const FORETELL_AN_ABORT: [Code; 2] = [Code::PmiInShell, Code::MpiVariablesStale];

/// What was gathered after a failure. None of it is saved or recorded.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// The facts of the step in which it happened.
    pub step: Facts,
    /// The same for each program that may be the one that failed, the likeliest first.
    pub programs: Vec<Facts>,
    /// What the job has been told, and the suspicions that are held.
    pub findings: Vec<Finding>,
    /// An srun step of the batch script failed, and not the script itself.
    pub is_inner_step: bool,
    /// That step's tasks on this node did not fail, so only another node's did.
    pub is_elsewhere: bool,
    /// The most processes that were seen to work on the step's GPUs at once.
    pub gpu_users: usize,
    /// The same, or 1 if the one that failed was not among them.
    pub gpu_processes: usize,
    /// The step or its script starts a container.
    pub uses_container: bool,
    pub shell: Shell,
    pub ignored_requests: Vec<IgnoredRequest>,
    pub late_tasks: Option<LateLine>,
    /// The `SLURM_*` variables that the batch script started with.
    pub slurm_variables: BTreeMap<String, String>,
    /// The batch script's, if one was refused.
    pub sruns: Vec<SrunLine>,
    /// The `--mpi` types that srun can load, if it failed to load one.
    pub mpi_types: Option<Vec<Pmi>>,
    pub transport: Option<Transport>,
    /// In bytes.
    pub stack_limit: Option<u64>,
    /// Looked for after a crash whose address is not known.
    pub overflow: Option<Overflow>,
    /// Present if the `mpirun` that a program has reported as failed is Open MPI's.
    pub mpirun_call: Option<MpirunCall>,
    /// That on files or on processes, whichever the program ran out of.
    pub soft_limit: Option<SoftLimit>,
    pub tmpdir: Option<Tmpdir>,
    /// Present where a program could not pin itself, and Slurm keeps jobs to their own CPUs.
    pub cpu_share: Option<CpuShare>,
    /// Looked into where the program has asked for one.
    pub lacks_toolkit: bool,
    pub address_space: Option<AddressSpace>,
    pub lost_library: Option<LostLibrary>,
    /// A library that the output names and that is no ELF file, with its size.
    pub damaged_library: Option<(Quote, u64)>,
    /// How a file differs from what this node can run or load.
    pub misfit: Option<Misfit>,
    pub has_backtrace: bool,
    /// That backtrace leads through an MPI's library.
    pub crashed_in_mpi: bool,
}

/// The shell that runs the job's script.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Shell {
    pub is_bash: bool,
    /// It was passed the function `module`.
    pub has_module_function: bool,
    /// What that function said of a file that it could not find.
    pub broken_module_function: Option<Quote>,
    /// The node's file that defines that function.
    pub module_setup: Option<String>,
    /// The same for `conda`.
    pub conda_setup: Option<String>,
    /// The script loads modules, or changes the paths in some other way.
    pub sets_paths: bool,
    /// A `module` command of the script has failed already.
    pub lost_modules: bool,
    /// The job was submitted with an `--export` that has neither `ALL` nor a path.
    pub started_bare: bool,
    /// That is a list of variables, and not `NONE`.
    pub exports_a_list: bool,
    /// What srun did not find is not on the script's own `PATH` either.
    pub lacks_command_too: bool,
    /// The script leaves it so for its sruns.
    pub starts_steps_bare: bool,
    /// The script's last program is an `mpirun`, and no srun has failed.
    pub ends_with_mpirun: bool,
}

/// A request for GPUs that Slurm never read.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IgnoredRequest {
    /// A `#SBATCH` line below the script's first command.
    AfterCommand { line: usize, first_command: usize },
    /// A line that would be one, but for its spelling or indentation.
    Misspelt { line: usize },
    /// An option after the script's or the program's name.
    AmongArguments,
}

/// A `#SBATCH` line that counts tasks, below the script's first command.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct LateLine {
    pub line: usize,
    pub first_command: usize,
}

#[derive(Clone, Debug, Deserialize)]
pub struct AddressSpace {
    pub bytes: u64,
    pub source: LimitSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LimitSource {
    /// The site's `VSizeFactor`, in percent of the job's memory.
    Factor(u64),
    SubmittingShell,
    Script,
    Node,
}

#[derive(Clone, Debug, Deserialize)]
pub struct LostLibrary {
    pub name: Quote,
    /// The node's own folders have it, so the program looked somewhere else.
    #[serde(default)]
    pub is_on_node: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Misfit {
    /// It has instructions of an extension that this processor lacks.
    Instructions { file: Quote, extension: String },
    /// It is for another kind of processor.
    Architecture { file: Quote },
    /// The library lacks a version of its symbols.
    SymbolVersion { library: Quote, version: Quote },
}

/// One symptom, with all that is known. A rule's `confirm` gets it.
pub struct Inquiry<'a> {
    pub symptom: Symptom,
    /// Empty if the symptom is the way that the step ended.
    pub line: &'a Quote,
    pub failure: &'a Failure,
}

impl<'a> Inquiry<'a> {
    pub fn facts(&self) -> &'a Facts {
        &self.failure.step
    }

    /// The builds that any of the programs is known to use.
    pub fn builds(&self) -> impl Iterator<Item = &'a Build> {
        let programs = self.failure.programs.iter();
        programs
            .filter_map(|facts| facts.software.known())
            .flat_map(|software| software.in_use())
    }

    /// Whether the symptom may come of a GPU's number. JAX's finding none does only where a node has
    /// more tasks than each has GPUs, and just those whose rank is a device's number have got one.
    pub fn may_be_of_number(&self) -> bool {
        let picks_by_rank = |Geometry { layout, .. }: &Geometry| {
            let gpus = layout.gpus_of_task as usize;
            layout.tasks_here > layout.gpus_of_task && (1..=gpus).contains(&self.failure.gpu_users)
        };
        let geometry = self.facts().geometry.known();
        let is_jaxs = self.line.contains("Unable to initialize backend");
        self.symptom != Symptom::NoDevice || (is_jaxs && geometry.is_some_and(picks_by_rank))
    }

    pub fn build_of(&self, kind: Kind) -> Option<&'a Build> {
        self.builds().find(|build| build.kind == kind)
    }
}

/// The cause of the failure. If none is confirmed, a note of what was ruled out, or nothing.
pub fn explain(words: &LastWords, failure: &Failure) -> Option<Finding> {
    let mut known = failure.findings.clone();
    for facts in failure.programs.iter().chain([&failure.step]) {
        known.extend(checks::run(facts));
    }
    // What was repaired did not go wrong. Nor did a note, unless it foretells an abort.
    known.retain(|finding| {
        finding.stands_as(Severity::Warning)
            || (FORETELL_AN_ABORT.contains(&finding.code) && !finding.applied)
    });

    let inquiry = |hit: &'_ Hit| cause_of(hit, failure, &known);
    // A vague last line may follow from an earlier one, as a missing program does from a missing
    // `module`.
    let is_vague = words.last.iter().all(|hit| hit.symptom.is_vague());
    // NCCL returns only a class of error, and prints the reason in a warning before it.
    let is_nccls = |hit: &Hit| matches!(hit.symptom, Symptom::NcclFailed | Symptom::NcclArgument);
    let has_nccl_failed = words.last.iter().any(is_nccls);
    let may_be_reason = |hit: &&Hit| {
        (is_vague && !hit.symptom.is_passing())
            || (has_nccl_failed && hit.line.contains("NCCL WARN"))
    };
    let earlier = words.earlier.iter().filter(may_be_reason);
    let cause = words.last.iter().chain(earlier).find_map(inquiry);
    cause.or_else(|| {
        let hit = words
            .last
            .iter()
            .find(|hit| hit.symptom.is_of_gpu_or_mpi() && !words.lost_a_peer)?;
        Some(rules::ruled_out(hit.symptom, failure))
    })
}

fn cause_of(hit: &Hit, failure: &Failure, known: &[Finding]) -> Option<Finding> {
    let inquiry = Inquiry {
        symptom: hit.symptom,
        line: &hit.line,
        failure,
    };
    let confirmed = |code: Code| code.rule().confirm?(&inquiry);
    let causes = || hit.symptom.causes().iter().copied();
    // What the checks have found in a program's own files is surer, and says more.
    let found = causes().find_map(|code| known.iter().find(|finding| finding.code == code));
    let cause = match found {
        Some(finding) => finding.clone(),
        None if hit.symptom.is_definite() => causes().find_map(confirmed)?,
        None => return None,
    };
    Some(more_exactly(cause, failure))
}

/// It is no help to hear "ask for a GPU", or for tasks, of a script that does.
pub fn more_exactly(cause: Finding, failure: &Failure) -> Finding {
    if let Some(LateLine {
        line,
        first_command,
    }) = failure.late_tasks
        && cause.code == Code::RanksExceedCpus
    {
        let help = format!(
            "move every #SBATCH line above line {first_command}; failing that, {}",
            cause.help
        );
        let ignored =
            format!("sbatch ignored line {line}, which comes after the script's first command");
        return cause.evidence([ignored]).help(help);
    }
    let inquiry = Inquiry {
        symptom: Symptom::NoDevice,
        line: &Quote::default(),
        failure,
    };
    let confirm = Code::RequestIgnored
        .rule()
        .confirm
        .filter(|_| cause.code == Code::GpuNotRequested);
    confirm
        .and_then(|confirm| confirm(&inquiry))
        .unwrap_or(cause)
}
