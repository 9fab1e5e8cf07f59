//! From a launch to a decision, for every part and for the command line:
//!
//! ```text
//! launch → gather → checks → repair → policy → output
//! ```

use std::{
    ffi::OsString,
    sync::Arc,
    time::{Duration, Instant},
};

use host::{deadline, node_facts::NodeFacts};
use preflight_core::{
    checks::{
        self,
        ownership::{self, Ownership},
    },
    model::{
        devices::Standing,
        environment::Environment,
        fact::Fact,
        facts::{Allocation, Facts, Task, VARIABLES},
        health::{Health, Target},
        mask::{self, Mask},
        mpi::{Shell, Start, Surroundings, TYPE},
        program::CudaTrial,
        record::Report,
        software::Software,
    },
    moment::Moment,
    policy::Policy,
    repair::{self, Decision, Repair},
};
use wire::{
    cuda::Listing,
    observation::Observation,
    option::Mode,
    step::{Origin, Step},
};

use crate::{
    geometry, jupyter,
    launch::{Changes, Launch},
    mpi::{self, surroundings},
    process::Process,
    program,
    reader::{Command, Reader},
    software::Scope,
    view::View,
};

/// Asks NVML about these cards within a limit. It takes a process, which only the caller can start.
pub type AskNvml = Box<dyn FnMut(&[Target], Duration) -> Health>;

/// What is to be judged.
pub struct Subject<'a> {
    pub moment: Moment,
    /// Empty where the moment has none.
    pub command: &'a [OsString],
    /// In place of a command.
    pub process: Option<&'a Process>,
    /// That in which the command is started, before any wrapper of its own.
    pub environment: &'a Environment,
    pub observation: &'a Observation,
    pub view: View,
    /// It looks into what all the step's tasks on the node have in common.
    pub first_on_node: bool,
    /// Gather what a report shows, and not only what the checks need.
    pub for_report: bool,
    pub trial: Option<&'a Listing>,
    /// A read that has not ended by then is given up.
    pub deadline: Instant,
}

pub struct Outcome {
    /// As they are before any repair.
    pub facts: Facts,
    pub decision: Decision,
    /// What the program gets, after the repairs and its wrappers.
    pub environment: Environment,
}

impl Outcome {
    pub fn report(&self, moment: Moment) -> Report {
        Report {
            stage: moment.stage(),
            gpus: ownership::describe(&self.facts),
            findings: self.decision.findings.clone(),
        }
    }

    /// Whether it makes sense to call the driver, for `deep`.
    pub fn cuda_should_work(&self) -> bool {
        let facts = &self.facts;
        let is_login_node = facts.task.is_none() && !facts.devices.has_nvidia();
        ownership::of(facts) != Ownership::NoGpus
            && facts.mask() != Some(Mask::Hidden)
            && !facts.may_hold_other_vendors_gpus()
            && !is_login_node
    }
}

/// It keeps what it has read, so one serves all of a step's tasks.
pub struct Engine {
    /// One with job 0 stands for a process in no known step.
    pub step: Step,
    pub policy: Policy,
    node: NodeFacts,
    reader: Reader,
    ask_nvml: AskNvml,
    /// What NVML has said.
    examined: Option<Health>,
}

impl Engine {
    pub fn new(step: Step, policy: Policy, node: NodeFacts, ask_nvml: AskNvml) -> Self {
        Self {
            step,
            policy,
            node,
            reader: Reader::default(),
            ask_nvml,
            examined: None,
        }
    }

    /// Does what every first task would wait for, while Slurm still sets the step up.
    pub fn prepare(&self) {
        self.node.prepare(&self.step);
        // Most of a first answer's time goes to starting the reader's thread and paging code in.
        let rehearse = || {
            let shell = ["/bin/sh".into()];
            let launch = Launch::read(&View::default(), &shell, &Environment::default());
            program::examine(&launch, true).map(drop)
        };
        let _ = deadline::within(Duration::from_millis(50), "a rehearsal", rehearse);
        std::hint::black_box(repair::replay(&Facts::default(), &self.policy, true));
    }

    pub fn judge(&mut self, subject: &Subject) -> Outcome {
        let (mut facts, changes) = self.gather(subject, subject.environment);
        // Where the job's GPUs are not known, no repair is known to be safe.
        let may_repair = subject.moment.may_repair() && self.step.origin != Origin::Unknown;
        let policy = self.policy.clone();
        let mut retrials: Vec<Software> = Vec::new();
        let decision = repair::decide(&facts, &policy, may_repair, |repair| {
            if subject.process.is_some() || (changes.is_empty() && is_only_judged(repair)) {
                return repair.replayed_on(&facts);
            }
            let (repaired, _) = self.gather(subject, &repair.applied_to(subject.environment));
            if let Some(software) = repaired.software.known()
                && facts
                    .software
                    .known()
                    .into_iter()
                    .chain(&retrials)
                    .all(|old| old.library_path != software.library_path)
            {
                retrials.push(software.clone());
            }
            Some(repaired)
        });
        // So that saved facts can be decided on in the same way.
        facts.retrials = retrials;
        let environment = changes.applied_to(&decision.repair.applied_to(subject.environment));
        Outcome {
            facts,
            decision,
            environment,
        }
    }

    pub fn facts_of(&mut self, subject: &Subject) -> Facts {
        self.gather(subject, subject.environment).0
    }

    /// What NVML says now.
    pub fn examine(&mut self, targets: &[Target], end: Instant) -> Health {
        (self.ask_nvml)(targets, end.saturating_duration_since(Instant::now()) / 2)
    }

    /// The facts if the subject is started with `outside`, and what its wrappers do to that.
    fn gather(&mut self, subject: &Subject, outside: &Environment) -> (Facts, Changes) {
        let step = Some(&self.step).filter(|step| step.job != 0);
        let mut facts = Facts {
            task: step.map(|step| self.task(step, subject, outside)),
            devices: self.node.devices(&subject.observation.devices),
            cuda: subject.trial.map_or(Fact::NotAsked, trial),
            ..Facts::default()
        };

        let command = Command::new(subject.command, outside, &subject.view);
        // pyxis may yet change the task's root.
        let can_read_files = !(subject.moment == Moment::TaskStart && self.step.container);
        let mut launch: Option<Arc<Launch>> = None;
        if can_read_files && !subject.command.is_empty() {
            let asks_cuda =
                facts.allocation() == Some(&Allocation::None) && facts.devices.has_nvidia();
            // The rest of the time is for NVML, should the mask need it.
            let end =
                Instant::now() + subject.deadline.saturating_duration_since(Instant::now()) * 3 / 4;
            match self.reader.launch(&command, &subject.view, asks_cuda, end) {
                Ok((read, program)) => (launch, facts.program) = (Some(read), program.into()),
                Err(cause) => facts.program = Fact::unknown(cause),
            }
        }
        // Under `--multi-prog`, Slurm shows a plugin only the table, and not a task's program.
        let is_unread = launch.as_ref().is_some_and(|it| it.executable.is_none());
        let changes = launch.as_ref().map_or_else(
            || Changes::spelt_out_in(subject.command),
            |it| it.changes.clone(),
        );
        let inside = changes.applied_to(outside);
        facts.variables = VARIABLES
            .iter()
            .filter_map(|name| Some(((*name).to_owned(), inside.recordable(name)?)))
            .collect();
        if let Some(program) = facts.program.known_mut() {
            mpi::allow_for_wrappers(program, outside, &inside);
        }

        self.node.complete(
            &mut facts,
            step,
            &subject.observation.devices,
            subject.for_report,
        );
        if let Some(step) = step {
            facts.geometry = geometry::at_start(step, subject, outside);
        }
        facts.around_mpi = self.around_mpi(subject, &facts, &command, &inside);
        if let Some(launch) = &launch
            && (subject.moment == Moment::End || mpi::gpu_support::is_demanded(&inside))
        {
            let mpi = facts.program.known().and_then(|it| it.mpi.as_ref());
            facts.around_mpi.without_gpu =
                self.reader
                    .mpi_without_gpu(&command, launch, mpi, subject.deadline);
        }
        if let Some(launch) = &launch
            && subject.moment == Moment::End
            && (self.step.tasks > 1 || launch.launcher.is_some())
        {
            facts.around_mpi.lacks_mpi4py = self.reader.lacks_mpi4py(launch, subject.deadline);
        }
        self.add_nvmls_word(subject, &mut facts);
        let is_asked = subject.moment == Moment::Check || subject.process.is_some();
        if can_read_files && (facts.holds_nvidia_gpu() || is_asked) {
            let scope = Scope::at(subject.moment);
            facts.software = match (subject.process, launch) {
                (Some(process), _) => {
                    self.reader
                        .software_of_process(process, scope, subject.deadline)
                }
                (None, Some(launch)) => {
                    self.reader
                        .software(&command, Some(launch), scope, subject.deadline)
                }
                (None, None) if subject.moment == Moment::Check && subject.command.is_empty() => {
                    self.reader
                        .software(&command, None, scope, subject.deadline)
                }
                (None, None) => Fact::NotAsked,
            };
        }
        if !can_read_files && (facts.holds_nvidia_gpu() || subject.for_report) {
            facts.software =
                Fact::unknown("the software in the step's container was not read at its start");
        }
        if is_unread && subject.for_report && subject.moment == Moment::TaskStart {
            facts.software = Fact::unknown("the step's program was not found, and so not read");
        }
        (facts, changes)
    }

    fn task(&self, step: &Step, subject: &Subject, environment: &Environment) -> Task {
        let asks_for_report = step
            .option
            .as_ref()
            .is_some_and(|option| option.bare || option.deep);
        let allocation = host::step::allocation(step, environment);
        Task {
            step: step.id,
            tasks: step.tasks,
            first_on_node: subject.first_on_node,
            job_has_gpus: allocation == Allocation::None
                && host::step::job_has_gpus(step, self.node.job(step), environment),
            allocation,
            slurm_mask: step.mask.clone(),
            // Another step or component of the job may be the one with the GPUs.
            expects_gpus: asks_for_report && !step.option_inherited && step.leader.is_none(),
            before_task_prolog: subject.moment == Moment::TaskStart,
            is_one_stage: match subject.moment {
                Moment::Running | Moment::End => true,
                // The user has pointed at this very program.
                Moment::Check | Moment::Run(Mode::Strict) => false,
                _ => host::step::is_one_of_several(step, environment),
            },
        }
    }

    fn around_mpi(
        &mut self,
        subject: &Subject,
        facts: &Facts,
        command: &Command,
        inside: &Environment,
    ) -> Surroundings {
        let step = Some(&self.step).filter(|step| step.job != 0);
        let program = facts.program.known();
        let mut around = Surroundings {
            connection: step.and_then(|step| {
                surroundings::connection(step, subject.moment, inside, subject.observation)
            }),
            inherited: step.map_or_else(Vec::new, |step| {
                surroundings::inherited(step, subject.moment, inside)
            }),
            ..Surroundings::default()
        };
        if let Some(mpi) = program.and_then(|program| program.mpi.as_ref()) {
            if subject.for_report
                || mpi.under(facts.variable(TYPE).unwrap_or("none")) != Start::Works
            {
                around.installed = self.reader.mpi_plugins(step, inside, subject.deadline);
                around.srun_wrapper = step.and_then(|step| {
                    self.reader
                        .srun_wrapper(command, &subject.view, step, subject.deadline)
                });
            }
            around.memlock = step.and_then(|_| surroundings::memlock(subject));
        } else if let Some(step) = step {
            let in_terminal = surroundings::is_terminal(subject.environment, subject.observation);
            around.shell =
                surroundings::shell(step, subject.moment, subject.command, program, in_terminal);
            if matches!(
                around.shell,
                None | Some(Shell::BatchScript | Shell::BatchCommand)
            ) && jupyter::is_worth_reading(step, subject.moment, program, inside)
                && jupyter::starts_server(&subject.view, subject.command, inside, subject.deadline)
            {
                around.shell = Some(Shell::Notebook);
            }
            around.is_bare_terminal = around.shell == Some(Shell::Terminal)
                && surroundings::is_bare_shell(subject.command);
            let is_repairable = matches!(
                around.shell,
                Some(Shell::Terminal | Shell::Notebook | Shell::Kernel)
            );
            around.lacks_ssh = is_repairable
                && !self
                    .reader
                    .has_ssh(command, &subject.view, subject.deadline);
        }
        around
    }

    /// NVML is slow, so only `check` always asks it. The others ask when a mask depends on which
    /// cards CUDA counts, since one may have died, or been mended, since the prolog.
    fn add_nvmls_word(&mut self, subject: &Subject, facts: &mut Facts) {
        let is_wanted = match subject.moment {
            Moment::Check => ownership::of(facts) != Ownership::NoGpus,
            _ => self.examined.is_some() || checks::mask_needs_standings(facts),
        };
        let targets: Vec<Target> = facts
            .reachable_cards()
            .into_iter()
            .flatten()
            .map(Target::of)
            .collect();
        if !is_wanted || targets.is_empty() {
            return;
        }
        let limit = subject.deadline.saturating_duration_since(Instant::now()) * 2 / 3;
        let health = self.examined.get_or_insert_with(|| {
            // Where each task has a cgroup of its own, the others will need the step's other cards.
            let mut targets = targets;
            if subject.moment == Moment::TaskStart {
                let of_job = facts
                    .health
                    .known()
                    .into_iter()
                    .flat_map(|health| &health.gpus);
                let others: Vec<Target> = of_job
                    .map(|gpu| gpu.target.clone())
                    .filter(|it| !targets.contains(it))
                    .collect();
                targets.extend(others);
            }
            (self.ask_nvml)(&targets, limit)
        });
        if let Some(cards) = facts.cards.known_mut() {
            for card in cards.iter_mut() {
                card.standing = Standing::Unknown;
            }
            host::cards::complete(cards, &health.gpus);
        }
        if subject.moment == Moment::Check {
            let own = match ownership::of(facts) {
                Ownership::Own { step, .. } => step,
                _ => facts.managed_and_reachable(),
            };
            facts.health = Fact::Known(health.clone().replacing(facts.health.known(), &own));
        }
    }
}

/// Whether nothing that is gathered depends on the variables that `repair` edits. Slurm sets AMD's
/// mask by default, so most healthy steps have this repair.
fn is_only_judged(repair: &Repair) -> bool {
    repair.edits.iter().all(|(name, _)| *name == mask::OF_AMD)
}

fn trial(listing: &Listing) -> Fact<CudaTrial> {
    match listing.clone() {
        Listing::Found(addresses) => Fact::Known(CudaTrial::Found(addresses)),
        Listing::Refused { cause, .. } => Fact::Known(CudaTrial::Failed(cause)),
        Listing::Unknown(cause) => Fact::unknown(cause),
    }
}
