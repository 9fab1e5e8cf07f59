//! Gathers the facts that a failure's symptoms ask for, and no others.

use std::{path::Path, time::Instant};

use host::{deadline, slurm::Files};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use preflight_core::{
    failure::{
        AddressSpace, Failure, LimitSource, Shell, last_words::LastWords, lines::Hit,
        symptom::Symptom,
    },
    model::{environment::EXPORT, fact::Fact, finding::Finding, health::Target},
};
use wire::step::StepId;

use super::{FirstTask, account::Account, files::Files as Examined, settings::slurm_variables};
use crate::{
    engine::Engine,
    python::prefix_of,
    shell::{Script, requests},
};

/// The files that define `module`, where Lmod and Environment Modules install them.
const MODULE_SETUPS: [&str; 7] = [
    "/etc/profile.d/z00_lmod.sh",
    "/etc/profile.d/lmod.sh",
    "/etc/profile.d/modules.sh",
    "/etc/profile.d/00-modulepath.sh",
    "/usr/share/lmod/lmod/init/sh",
    "/usr/share/Modules/init/sh",
    "/usr/share/modules/init/sh",
];

pub struct Case<'a> {
    pub task: &'a FirstTask,
    pub script: &'a Script,
    pub words: &'a LastWords,
    pub end: Instant,
}

impl Case<'_> {
    /// `findings` are those that the job has been told, or that are held.
    pub fn gather(&self, engine: &mut Engine, account: Account, findings: Vec<Finding>) -> Failure {
        let environment = &self.task.environment;
        let is_batch = engine.step.id == StepId::Batch;
        let mut ignored_requests = if is_batch {
            requests::in_script(&self.script.text)
        } else {
            Vec::new()
        };
        ignored_requests.extend(requests::among(&self.task.command, is_batch));
        let Examined {
            lost_library,
            damaged_library,
            misfit,
        } = Examined::named_by(self, &account.suspects);

        let may_lack_room = account.facts.holds_nvidia_gpu()
            && (self.words.has(Symptom::OutOfMemory) || self.words.has(Symptom::Unread));
        let stack_limit = self.stack_limit();
        let mut failure = Failure {
            overflow: stack_limit.and_then(|limit| self.overflow(&account, limit)),
            mpirun_call: self.mpirun_call(),
            is_inner_step: account.step != engine.step.id,
            is_elsewhere: false,
            gpu_users: account.gpu_users,
            gpu_processes: account.sharers.len(),
            uses_container: account.uses_container,
            address_space: may_lack_room.then(|| self.address_space(engine)).flatten(),
            step: account.facts,
            programs: account
                .suspects
                .into_iter()
                .map(|suspect| suspect.facts)
                .collect(),
            findings,
            shell: if is_batch {
                self.shell()
            } else {
                Shell::default()
            },
            ignored_requests,
            late_tasks: is_batch
                .then(|| requests::late_tasks(&self.script.text))
                .flatten(),
            slurm_variables: slurm_variables(environment),
            sruns: if is_batch { self.sruns() } else { Vec::new() },
            mpi_types: self.mpi_types(&engine.step),
            transport: self.transport(),
            lacks_toolkit: !account.uses_container && self.lacks_toolkit(),
            stack_limit,
            soft_limit: self.soft_limit(engine),
            tmpdir: self.tmpdir(),
            cpu_share: self.cpu_share(&engine.step),
            lost_library,
            damaged_library,
            misfit,
            has_backtrace: self.words.has(Symptom::Frame),
            crashed_in_mpi: self.words.has(Symptom::MpiFrame),
        };
        // A card can break while the job runs. Its compute mode is in the prolog's snapshot.
        let lacks_mode = self.words.has(Symptom::Busy)
            && failure
                .step
                .health
                .known()
                .is_none_or(|it| it.gpus.is_empty());
        if lacks_mode || self.words.has(Symptom::Hardware) {
            let cards = failure.step.reachable_cards().unwrap_or_default();
            let targets: Vec<Target> = cards.into_iter().map(Target::of).collect();
            failure.step.health = Fact::Known(engine.examine(&targets, self.end));
        }
        failure
    }

    /// Slurm sets a task's limits after the last hook, so they are worked out as it does.
    pub(super) fn address_space(&self, engine: &Engine) -> Option<AddressSpace> {
        let environment = &self.task.environment;
        let limit =
            |bytes, source| (bytes != RLIM_INFINITY).then_some(AddressSpace { bytes, source });
        if let Some(bytes) = self.script.address_limit {
            return limit(bytes, LimitSource::Script);
        }
        let slurm_conf = engine.step.slurm_conf.clone();
        let read = move || {
            Ok(Files::read(&slurm_conf)?
                .slurm
                .get("VSizeFactor")
                .and_then(|it| it.parse().ok()))
        };
        if let Ok(Some(percent @ 1..=65535)) = deadline::until(self.end, "reading slurm.conf", read)
        {
            let number = |name| environment.number(name).map(u64::from);
            let by_cpus = || Some(number("SLURM_MEM_PER_CPU")? * number("SLURM_CPUS_ON_NODE")?);
            let mebibytes = number("SLURM_MEM_PER_NODE")
                .or_else(by_cpus)
                .filter(|it| *it > 0)?;
            return limit(
                mebibytes.saturating_mul(percent << 20) / 100,
                LimitSource::Factor(percent),
            );
        }
        // `--propagate` puts a U before the number. The inspector has slurmd's own limits.
        match environment.text("SLURM_RLIMIT_AS") {
            Some(value) => limit(
                value.trim_start_matches('U').parse().ok()?,
                LimitSource::SubmittingShell,
            ),
            None => limit(getrlimit(Resource::RLIMIT_AS).ok()?.0, LimitSource::Node),
        }
    }

    fn shell(&self) -> Shell {
        let environment = &self.task.environment;
        let passes_paths = |list: &str| {
            let mut items = list.split(',');
            items.any(|it| it.eq_ignore_ascii_case("ALL") || it.contains("PATH"))
        };
        let started_bare = environment
            .text(EXPORT)
            .is_some_and(|it| !passes_paths(&it));
        let is_function = |(name, _): (&std::ffi::OsStr, _)| {
            name.as_encoded_bytes().starts_with(b"BASH_FUNC_module")
        };
        let lost_modules = self.words.has(Symptom::NoModuleCommand);
        let of_module_system = |hit: &&Hit| ["Lmod", "Environment Modules"].contains(&hit.source);
        let complaint = self
            .words
            .find(Symptom::NoModuleCommand)
            .filter(of_module_system);
        let mut shell = Shell {
            is_bash: self.script.is_bash,
            has_module_function: environment.pairs().any(is_function),
            sets_paths: self.script.sets_paths,
            broken_module_function: complaint.map(|hit| hit.line.clone()),
            ends_with_mpirun: self.script.ends_with_mpirun() && !self.words.are_a_steps,
            lost_modules,
            started_bare,
            exports_a_list: environment.recordable(EXPORT).is_none(),
            starts_steps_bare: started_bare && !self.script.sets_export,
            ..Shell::default()
        };
        if let Some(name) = self
            .words
            .find(Symptom::NoCommand)
            .and_then(|hit| hit.line.word_after("execve(): "))
        {
            let (script, view) = (self.script.clone(), self.task.view.clone());
            let search = move || Ok(script.lacks_for_srun(&view, name.for_lookup()));
            shell.lacks_command_too =
                deadline::until(self.end, "searching the PATH", search).unwrap_or(true);
        }
        if lost_modules {
            let own = environment
                .text("MODULESHOME")
                .map(|home| format!("{home}/init/sh"));
            shell.module_setup = self.first_file(
                MODULE_SETUPS
                    .map(str::to_owned)
                    .into_iter()
                    .chain(own)
                    .collect(),
            );
        }
        if self.words.has(Symptom::NoCondaCommand) {
            let root = environment
                .get("CONDA_EXE")
                .map(|program| prefix_of(program.as_ref()));
            let home = environment.text("HOME").unwrap_or_default();
            let usual =
                ["miniforge3", "miniconda3", "anaconda3"].map(|name| Path::new(&home).join(name));
            let file =
                |root: std::path::PathBuf| format!("{}/etc/profile.d/conda.sh", root.display());
            shell.conda_setup = self.first_file(root.into_iter().chain(usual).map(file).collect());
        }
        shell
    }

    fn first_file(&self, paths: Vec<String>) -> Option<String> {
        let view = self.task.view.clone();
        let search = move || Ok(paths.into_iter().find(|path| view.is_file(path.as_ref())));
        deadline::until(self.end, "looking for a file", search).ok()?
    }
}
