//! Whether the program's MPI can start under the step's process management interface.

use wire::step::StepId;

use super::{ownership::Ownership, pmi_causes};
use crate::{
    code::Code,
    model::{
        facts::Facts,
        finding::{Edit, Finding},
        mpi::{
            CHOICE, Choice, Family, INTEL_LIBRARY, Mpi, PMIX_VARIABLES, Pmi, Shell, Start, TYPE,
        },
    },
};

/// The cure for a used-up `PMI_FD` that works with any MPI.
pub(crate) const WITH_NEW_CONNECTION: &str =
    "start the program with `srun --overlap --mpi=pmi2 -n1`";

/// What a terminal is told once its first MPI program has done. `starts_alone` is known of that
/// program's MPI.
pub fn used_up_in_terminal(starts_alone: bool) -> Finding {
    let message = "this terminal's one PMI connection is now used up, so the next MPI program \
                   would die or hang";
    let finding = Finding::new(Code::PmiUsedUp, message);
    if starts_alone {
        finding.help("run `unset PMI_FD` first")
    } else {
        finding.help(format!("to get a new PMI_FD, {WITH_NEW_CONNECTION}"))
    }
}

/// The type and the server's variables must agree: either can be inherited from an outer step.
fn offered<'a>(facts: &'a Facts, mpi: &Mpi, tasks: u32) -> Option<&'a str> {
    let kind = facts.variable(TYPE).unwrap_or("none");
    let server = (
        facts.variable("PMI_FD").is_some(),
        facts.variable("PMIX_RANK").is_some(),
    );
    match (Pmi::of_type(kind)?, server) {
        (Pmi::None, (false, false)) | (Pmi::Pmi2, (true, false)) | (Pmi::Pmix, (false, true)) => {
            Some(kind)
        }
        (Pmi::Pmix, (true, true)) if matches!(mpi.family, Family::Orte | Family::OpenMpi) => {
            Some(kind)
        }
        // A one-task step whose server has been hidden. Intel's library goes by the type alone.
        (pmi, (false, false)) if tasks == 1 && !(pmi == Pmi::Pmix && mpi.needs_plain_pmix) => {
            Some("none")
        }
        _ => None,
    }
}

/// The process is a rank of some `mpirun`, which serves it in Slurm's place. A batch script has
/// such variables only from its submitter.
pub(crate) fn is_under_mpirun(facts: &Facts) -> bool {
    let names = ["OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"];
    facts.around_mpi.shell != Some(Shell::BatchScript)
        && names.iter().any(|name| facts.variable(name).is_some())
}

/// What goes wrong under the type `kind`, if anything is sure to.
pub fn fault(mpi: &Mpi, kind: &str, tasks: u32) -> Option<Finding> {
    let name = &mpi.name;
    let finding = match mpi.under(kind) {
        Start::Aborts => Finding::new(
            Code::PmiMismatch,
            format!("under --mpi={kind}, {name} aborts in MPI_Init"),
        ),
        Start::Solo if tasks > 1 => Finding::new(
            Code::PmiSingletons,
            format!("under --mpi={kind}, {name} runs as {tasks} separate copies, each rank 0 of 1"),
        ),
        _ => return None,
    };
    // A script can do much before an import that its text does not show.
    Some(Finding {
        provisional: mpi.module.is_some(),
        ..finding.evidence([loads(mpi)])
    })
}

pub(crate) fn loads(mpi: &Mpi) -> String {
    match &mpi.module {
        Some(module) => format!("{} imports {module}, which loads {}", mpi.user, mpi.library),
        None => format!("{} loads {}", mpi.user, mpi.library),
    }
}

pub fn start(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let program = facts.program.known()?;
    if let Some(gap) = &program.mpi_gap {
        return Some(Finding::incomplete(gap));
    }
    if let Some(finding) = pmi_causes::hydra_under_pmix(facts, program) {
        return Some(finding);
    }
    let task = facts
        .task
        .as_ref()
        .filter(|task| matches!(task.step, StepId::Srun(_)))?;
    let mpi = program
        .mpi
        .as_ref()
        .filter(|_| program.launcher.is_none() && !is_under_mpirun(facts))?;
    if mpi.family == Family::Orte && facts.variable("SLURM_STEP_ID").is_none() {
        return (task.tasks > 1)
            .then(|| Finding::incomplete("the step has several tasks, and no SLURM_STEP_ID"));
    }
    let Some(kind) = offered(facts, mpi, task.tasks) else {
        return Some(Finding::incomplete(
            "the step's PMI is of an unknown type, or mixed with an outer step's",
        ));
    };
    let pmi = Pmi::of_type(kind)?;
    let cure = mpi
        .cures
        .iter()
        .find(|(under, _)| *under == pmi)
        .map(|(_, library)| library.as_str());
    let choice = facts.variable(CHOICE).and_then(Choice::parse);
    // Where the site's default is another, `none` was asked for even if srun did not say so.
    let none_was_chosen = pmi == Pmi::None
        && (choice == Some(Choice::NoneOnPurpose)
            || facts
                .setup
                .known()
                .is_some_and(|it| it.mpi_default.is_some()));

    match (mpi.under(kind), choice) {
        (Start::Works, Some(Choice::Replaced { old, new })) if new == kind => {
            let mut finding = fault(mpi, old, task.tasks)?;
            finding.describe_repair(format!("srun's --mpi from {old} to {new}"));
            Some(Finding {
                applied: true,
                ..finding
            })
        }
        (Start::Unknown, _) => Some(Finding::incomplete(format!(
            "how {} starts under --mpi={kind} is unknown",
            mpi.library
        ))),
        (Start::Solo, _)
            if none_was_chosen || (cure.is_some() && facts.variable(INTEL_LIBRARY) == cure) =>
        {
            None
        }
        (start, _) => {
            let edits = match (start, cure) {
                (Start::Solo, Some(library)) => vec![(INTEL_LIBRARY, Some(library.to_owned()))],
                (Start::Aborts, _) if task.tasks == 1 => standing_alone(facts, mpi, pmi),
                _ => Vec::new(),
            };
            Some(
                fault(mpi, kind, task.tasks)?
                    .evidence(unseen_choices(facts, mpi))
                    .help(advice(facts, mpi))
                    .repaired_by(edits),
            )
        }
    }
}

/// What lets a lone task start without a server. With several, it would turn an abort into silent
/// singletons.
fn standing_alone(facts: &Facts, mpi: &Mpi, pmi: Pmi) -> Vec<Edit> {
    let names: &[&str] = match (mpi.family, pmi) {
        (Family::Orte, _) => &["SLURM_STEP_ID"],
        (Family::Mpich, Pmi::Pmix) => &PMIX_VARIABLES,
        _ => &[],
    };
    unset(facts, names)
}

/// Unsets those of `names` that are set.
pub(crate) fn unset(facts: &Facts, names: &[&'static str]) -> Vec<Edit> {
    names
        .iter()
        .filter(|name| facts.variable(name).is_some())
        .map(|name| (*name, None))
        .collect()
}

/// The value of `I_MPI_PMI_LIBRARY`, if the program heeds it.
fn named_client<'a>(facts: &'a Facts, mpi: &Mpi) -> Option<&'a str> {
    let value = facts.variable(INTEL_LIBRARY)?;
    (mpi.family == Family::Intel && !value.is_empty()).then_some(value)
}

/// What has had a say that the user's command line does not show.
fn unseen_choices(facts: &Facts, mpi: &Mpi) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(value) = named_client(facts, mpi) {
        let effect = match mpi.working().next() {
            Some(pmi) => format!("ties it to --mpi={pmi}"),
            None => "names no library that it can use".to_owned(),
        };
        lines.push(format!("{INTEL_LIBRARY}={value} {effect}"));
    }
    if let Some(wrapper) = &facts.around_mpi.srun_wrapper {
        lines.push(format!("{} is a script that sets --mpi", wrapper.path));
    }
    lines
}

fn advice(facts: &Facts, mpi: &Mpi) -> String {
    let around = &facts.around_mpi;
    let wrapper = around.srun_wrapper.as_ref();
    let srun = wrapper.and_then(|it| it.real.as_deref()).unwrap_or("srun");
    match (
        mpi.working().find(|pmi| !around.lacks(*pmi)),
        mpi.working().next(),
    ) {
        (Some(pmi), _) => format!("start it with {srun} --mpi={pmi}"),
        (None, _) if named_client(facts, mpi).is_some() => {
            format!("run `unset {INTEL_LIBRARY}`, and start it with {srun} --mpi=pmi2")
        }
        (None, Some(pmi)) => format!(
            "it needs --mpi={pmi}, and this Slurm has no {pmi} plugin that loads: start it with \
             its own mpirun, or ask an admin for the plugin"
        ),
        (None, None) => {
            "this build speaks none of Slurm's interfaces: start it with its own mpirun".to_owned()
        }
    }
}
