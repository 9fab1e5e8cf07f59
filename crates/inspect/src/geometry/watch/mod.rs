//! Finds launchers and ranks among a step's running processes, and checks what they show.

mod forming;
mod launcher;
mod pile;
mod process;
mod rank;
mod worker;

use std::{
    collections::HashMap,
    ffi::OsString,
    path::Path,
    time::{Duration, Instant},
};

use host::{
    deadline,
    procfs::{self, words},
};
use preflight_core::{
    checks,
    model::{
        environment::Environment,
        fact::Fact,
        facts::Facts,
        finding::Finding,
        geometry::{Geometry, Layout, LoneRank, Place},
    },
    policy::Policy,
};
use wire::step::{Step, StepId};

use self::{pile::Pile, process::Running};
use super::{
    LastSeen,
    batch::{self, Parents},
    command, layout,
};
use crate::{
    launch::launchers,
    outcome::{FirstTask, Memory},
    python,
    view::View,
};

const PATIENCE: Duration = Duration::from_secs(4);
/// A process is looked at often while it is young, then seldom, and at last no more.
const YOUTH: Duration = Duration::from_secs(30);
const LIFETIME: Duration = Duration::from_secs(1800);
const SWEEPS_PER_LATE_LOOK: u32 = 4;
const QUICK_PAUSE: Duration = Duration::from_millis(700);
/// The ranks of a node are alike, so a few stand for all.
const MOST_RANKS: usize = 4;
const MOST_LAUNCHERS: usize = 64;

/// The step that the processes are in.
#[derive(Clone)]
struct Scene {
    step: Step,
    layout: Layout,
    /// Those of its first task.
    command: Vec<OsString>,
    environment: Environment,
    view: View,
    has_terminal: bool,
    /// `None` unless a launcher is sure to be in every task's command.
    place_in_command: Option<Place>,
    parents: Parents,
}

#[derive(Clone)]
pub struct Watch {
    scene: Scene,
    has_read_command: bool,
    /// The command line with which each process was last examined.
    examined: HashMap<u32, Vec<OsString>>,
    launchers: HashMap<u32, launcher::Watched>,
    ranks: HashMap<u32, rank::Watched>,
    /// What a worker has shown since the last look.
    misfit: Option<LoneRank>,
    pile: Pile,
    last_seen: LastSeen,
    sweeps: u32,
}

impl Scene {
    /// Whether `pids` are all that the job is doing, so that nothing can start their peers.
    fn runs_only(&self, pids: &[u32]) -> bool {
        let Layout {
            nodes,
            job_nodes,
            is_batch_step,
            is_in_batch_job,
            ..
        } = self.layout;
        if self.has_terminal
            || self.step.leader.is_some()
            || self.step.array.is_some()
            || batch::at_work(&self.parents)
                .iter()
                .any(|pid| !pids.contains(pid))
        {
            return false;
        }
        if is_batch_step {
            return true;
        }
        if !is_in_batch_job {
            return self.step.id == StepId::Srun(0) && nodes == job_nodes;
        }
        let of_script = batch::processes(&self.step).map(|parents| batch::at_work(&parents));
        matches!(of_script.as_deref(), Some([only]) if procfs::name(*only) == "srun")
    }

    fn starts_python(&self) -> bool {
        self.command
            .first()
            .is_some_and(|it| python::is_python(it.as_ref()))
    }

    fn is_on_first_node(&self) -> bool {
        let layout = &self.layout;
        let has_whole_job = layout.nodes == layout.job_nodes && self.step.leader.is_none();
        layout.is_batch_step || (has_whole_job && layout.node_index == 0)
    }
}

impl Watch {
    pub fn new(step: &Step, task: &FirstTask) -> Self {
        let scene = Scene {
            step: step.clone(),
            layout: layout::of(step, &task.environment),
            command: task.command.clone(),
            environment: task.environment.clone(),
            view: task.view.afresh(),
            has_terminal: task.observation.has_terminal,
            place_in_command: None,
            parents: Parents::new(),
        };
        Self {
            scene,
            has_read_command: false,
            examined: HashMap::new(),
            launchers: HashMap::new(),
            ranks: HashMap::new(),
            misfit: None,
            pile: Pile::default(),
            last_seen: LastSeen::default(),
            sweeps: 0,
        }
    }

    /// What is to be told after a sweep. `changed` have loaded something, and `on_gpus` have CUDA open.
    pub fn consider(
        &mut self,
        parents: Parents,
        changed: &[u32],
        on_gpus: &[u32],
        policy: &Policy,
        memory: &Memory,
    ) -> Vec<Finding> {
        self.examined.retain(|pid, _| parents.contains_key(pid));
        self.launchers.retain(|pid, _| parents.contains_key(pid));
        self.ranks.retain(|pid, it| {
            parents.contains_key(pid) && it.is_in_doubt() && it.started.elapsed() < LIFETIME
        });
        self.pile.users.retain(|pid| parents.contains_key(pid));
        self.scene.parents = parents;
        self.sweeps = self.sweeps.wrapping_add(1);

        let mut on_gpus = on_gpus.to_vec();
        on_gpus.retain(|pid| !self.pile.users.contains(pid));
        let has_work = !changed.is_empty()
            || !on_gpus.is_empty()
            || self.pile.since.is_some()
            || self
                .launchers
                .values()
                .any(|it| !it.is_settled() && self.is_due(it.started))
            || self.ranks.values().any(|it| self.is_due(it.started));
        let mut shapes = Vec::new();
        if has_work {
            // A process that is stuck on a file can block the reading of its memory.
            let (mut copy, changed) = (self.clone(), changed.to_vec());
            let look = move || {
                let shapes = copy.look(&changed, &on_gpus);
                Ok((copy, shapes))
            };
            match deadline::within(PATIENCE, "reading the step's launchers", look) {
                Ok(looked) => (*self, shapes) = looked,
                // Each further try would leave a thread behind.
                Err(_) => (self.launchers, self.ranks, self.pile.since) = Default::default(),
            }
        }
        if let Some((_, when)) = self
            .last_seen
            .launcher
            .as_mut()
            .filter(|_| !self.launchers.is_empty())
        {
            *when = Instant::now();
        }
        if has_work || !self.launchers.is_empty() {
            memory.saw_launch(self.last_seen.clone());
        }
        let check = |geometry| {
            checks::of_launch(&Facts {
                geometry,
                ..Facts::default()
            })
        };
        shapes
            .into_iter()
            .flat_map(check)
            .filter_map(|finding| policy.rate(finding))
            .collect()
    }

    /// The watcher's `pause`, unless a launch is under way that the next look may show to be wrong.
    pub fn shorten(&self, pause: Duration) -> Duration {
        let is_young = |started: Instant| started.elapsed() < YOUTH;
        let is_pressing = self
            .launchers
            .values()
            .any(|it| !it.is_settled() && is_young(it.started))
            || self
                .ranks
                .values()
                .any(|it| it.is_suspect() && is_young(it.started));
        if is_pressing {
            pause.min(QUICK_PAUSE)
        } else {
            pause
        }
    }

    fn is_due(&self, started: Instant) -> bool {
        started.elapsed() < YOUTH
            || (self.sweeps.is_multiple_of(SWEEPS_PER_LATE_LOOK) && started.elapsed() < LIFETIME)
    }

    fn look(&mut self, changed: &[u32], on_gpus: &[u32]) -> Vec<Fact<Geometry>> {
        let mut shapes = Vec::new();
        for pid in changed.iter().chain(on_gpus) {
            shapes.extend(
                self.examine(*pid, on_gpus.contains(pid))
                    .err()
                    .map(Fact::unknown),
            );
        }
        let layout = self.scene.layout.clone();
        let shape = || Geometry {
            layout: layout.clone(),
            ..Geometry::default()
        };

        let all: Vec<launcher::Watched> = self.launchers.values().cloned().collect();
        for watched in self.launchers.values_mut().filter(|it| !it.is_settled()) {
            let launcher = watched.look(&all, &self.scene);
            self.last_seen.launcher = Some((launcher.clone(), Instant::now()));
            shapes.push(Fact::Known(Geometry {
                launcher: Some(launcher),
                ..shape()
            }));
        }
        shapes.extend(
            self.ranks
                .values_mut()
                .map(|rank| rank.look(&self.scene).into()),
        );

        if let Some(misfit) = self.misfit.take() {
            shapes.push(Fact::Known(Geometry {
                lone_rank: Some(misfit),
                ..shape()
            }));
        }

        self.pile.users.extend(on_gpus);
        let may_pile = layout.gpus_here > 1 && !layout.is_bound() && layout.node_index == 0;
        if may_pile && (!on_gpus.is_empty() || self.pile.since.is_some()) {
            shapes.push(Fact::Known(Geometry {
                piled_ranks: self.pile.look(&self.scene),
                ..shape()
            }));
        }
        shapes
    }

    fn examine(&mut self, pid: u32, is_on_gpu: bool) -> Result<(), String> {
        let line = words(pid, "cmdline").unwrap_or_default();
        let is_python = line
            .first()
            .is_some_and(|first| python::is_python(Path::new(first)));
        let starts_launcher = match line.as_slice() {
            [first, rest @ ..] => {
                launchers::is_mentioned_in(first)
                    || (is_python && rest.iter().any(launchers::is_mentioned_in))
            }
            [] => false,
        };
        if !(is_python || starts_launcher || is_on_gpu) || self.examined.get(&pid) == Some(&line) {
            return Ok(());
        }
        self.examined.insert(pid, line.clone());
        let Some(process) = Running::read(pid, line) else {
            return Ok(());
        };
        self.last_seen.environment = Some(process.environment.clone());
        if starts_launcher && self.launchers.len() < MOST_LAUNCHERS {
            self.read_command();
            if let Some(launcher) = launcher::Watched::of(&process, &self.scene)? {
                self.launchers.insert(pid, launcher);
                return Ok(());
            }
        }
        if is_python && self.misfit.is_none() {
            self.misfit = worker::misfit(&process, &self.scene);
        }
        if self.ranks.len() < MOST_RANKS {
            self.ranks
                .extend(rank::Watched::of(process, is_python, &self.scene).map(|rank| (pid, rank)));
        }
        Ok(())
    }

    fn read_command(&mut self) {
        let scene = &mut self.scene;
        if !std::mem::replace(&mut self.has_read_command, true) {
            let view = (!scene.step.container).then_some(&scene.view);
            let found = command::launcher_of(&scene.command, &scene.environment, view);
            scene.place_in_command = found
                .ok()
                .flatten()
                .map(|found| found.reading.spelling.place);
        }
    }
}
