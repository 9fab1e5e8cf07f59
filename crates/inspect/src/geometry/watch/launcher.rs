//! The launchers that are running, until they have started their workers.

use std::{collections::BTreeMap, time::Instant};

use host::procfs::{self, words};
use preflight_core::{
    checks::geometry::SHORT_WAIT,
    model::geometry::{Copies, Kind, Launcher, Place, Wait},
};

use super::{
    Scene,
    process::{self, Idleness, Running},
};
use crate::{
    geometry::{
        command::Found,
        describe, is_port_taken,
        signs::{self, Signs},
        sockets, starts_tasks_alike,
    },
    launch::{Launch, launchers},
    python,
};

/// With a child at so many looks in a row, it has started its workers.
const LOOKS_TO_SETTLE: u32 = 3;

#[derive(Clone)]
pub struct Watched {
    pid: u32,
    found: Found,
    /// Its task's number on the node.
    task: u32,
    /// What the programs that started it show.
    signs: Signs,
    is_blind_to_task: bool,
    idleness: Idleness,
    looks_with_children: u32,
    pub started: Instant,
}

impl Watched {
    /// `None` if the process is no launcher.
    pub fn of(process: &Running, scene: &Scene) -> Result<Option<Self>, String> {
        let Running {
            pid,
            words,
            environment,
            view,
        } = process;
        let launch = Launch::read(view, words, environment);
        let Some(mut reading) = launchers::read(words, environment, Some(view), Some(&launch))?
        else {
            return Ok(None);
        };
        reading.spelling.place = scene.place_in_command.unwrap_or(Place::Script);
        Ok(Some(Self {
            pid: *pid,
            task: environment.number("SLURM_LOCALID").unwrap_or(0),
            signs: signs_above(*pid, scene),
            is_blind_to_task: signs::is_blind_to_task(view, &reading.sources),
            found: Found {
                reading,
                environment: environment.clone(),
                view: Some(view.clone()),
            },
            idleness: Idleness::default(),
            looks_with_children: 0,
            started: Instant::now(),
        }))
    }

    pub fn is_settled(&self) -> bool {
        self.looks_with_children >= LOOKS_TO_SETTLE
    }

    /// `all` are the step's on this node, this one among them.
    pub fn look(&mut self, all: &[Self], scene: &Scene) -> Launcher {
        let reading = &self.found.reading;
        let meets_alike = |other: &&Self| {
            let theirs = &other.found.reading;
            (
                theirs.kind,
                &theirs.settings,
                &theirs.address,
                &theirs.run_id,
            ) == (
                reading.kind,
                &reading.settings,
                &reading.address,
                &reading.run_id,
            )
        };
        let of_tasks: BTreeMap<u32, &Self> = all
            .iter()
            .filter(meets_alike)
            .map(|it| (it.task, it))
            .collect();
        let is_uniform =
            starts_tasks_alike(&scene.step, &scene.environment) && of_tasks.len() == all.len();
        let is_in_command = scene.place_in_command.is_some();
        let have_same_words = of_tasks
            .values()
            .all(|it| it.found.reading.work == reading.work);
        let copies = Copies {
            here: of_tasks.len() as u32,
            are_identical: is_uniform && is_in_command,
            share_settings: is_uniform && (is_in_command || self.signs.vary_only_node_rank()),
            do_same_work: is_uniform
                && have_same_words
                && self.is_blind_to_task
                && (is_in_command || self.signs.vary_nothing()),
            ask_own_name: self.signs.asks_own_name,
            draw_meeting: self.signs.draws_meeting,
        };
        let mut launcher = describe(
            &self.found,
            copies,
            &scene.step,
            &scene.layout,
            &scene.environment,
        );

        if scene.parents.values().any(|parent| *parent == self.pid) {
            self.looks_with_children += 1;
            // Not before its imports are over: OpenMP's start pins it to each CPU in turn.
            launcher.allowed_cpus = process::allowed_cpus(self.pid);
            self.idleness = Idleness::default();
            return launcher;
        }
        self.looks_with_children = 0;
        // The table is read first, so that a socket which is opened meanwhile is known as its own.
        if is_port_taken(&launcher, &[]) {
            let own: Vec<u64> = scene
                .parents
                .keys()
                .flat_map(|pid| sockets::inodes_of(*pid))
                .collect();
            launcher.is_port_taken = is_port_taken(&launcher, &own);
        }
        let seconds = self.idleness.measure(self.pid).as_secs();
        if seconds >= SHORT_WAIT && matches!(launcher.kind, Kind::Torchrun | Kind::Accelerate) {
            let copies: Vec<u32> = of_tasks.values().map(|it| it.pid).collect();
            let port = launcher.settings.port;
            let mut connections = sockets::of_process(self.pid);
            connections.retain(|it| {
                it.peer_port
                    .is_some_and(|other| other == port || it.port == port)
            });
            launcher.wait = Some(Wait {
                seconds,
                is_connected: !connections.is_empty(),
                has_peer: connections.iter().any(|it| it.leaves_node),
                is_alone: !self.signs.leaves_step && scene.runs_only(&copies),
                is_on_first_node: scene.is_on_first_node(),
            });
        }
        launcher
    }
}

/// The task's own script counts too, since it may have ended in `exec`.
fn signs_above(pid: u32, scene: &Scene) -> Signs {
    let mut signs =
        Signs::of_command(&scene.view, &scene.command, &scene.environment).unwrap_or_default();
    let ancestors = std::iter::successors(scene.parents.get(&pid), |pid| scene.parents.get(pid));
    for pid in ancestors
        .take(scene.parents.len())
        .filter(|pid| scene.parents.contains_key(pid))
    {
        let Some(above) = words(*pid, "cmdline")
            .ok()
            .and_then(|line| Running::read(*pid, line))
        else {
            continue;
        };
        match Signs::of_command(&above.view, &above.words, &above.environment) {
            Some(its) => signs = signs.and(its),
            // It may have made the launcher's words of anything.
            None => {
                signs.differs |= python::is_python(procfs::name(*pid).as_ref())
                    && !above.words.iter().any(launchers::is_mentioned_in)
            }
        }
    }
    signs
}
