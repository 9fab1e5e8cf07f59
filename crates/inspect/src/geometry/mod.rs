//! Gathers the shape of a launch: as a step starts, while it runs, and once it has failed.

mod batch;
mod command;
mod hosts;
mod layout;
mod network;
mod signs;
mod sockets;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    ffi::OsString,
    time::{Duration, Instant},
};

use host::deadline;
use preflight_core::{
    model::{
        environment::Environment,
        fact::Fact,
        geometry::{Copies, Geometry, Kind, Launcher, Layout, Meeting, Place},
        mask::{self, Mask},
    },
    moment::Moment,
};
use wire::step::{Step, StepId};

use self::{command::Found, signs::Signs};
pub use self::{
    hosts::is_list,
    layout::{has_cpus_without_slots, holds_all_cpus},
    watch::Watch,
};
use crate::{engine::Subject, launch::launchers, outcome::FirstTask, shell::Script, view::View};

/// A launcher that was last seen longer before a step's end is not what failed.
const RECENT: Duration = Duration::from_secs(8);

/// What the watcher leaves for the step's end.
#[derive(Clone, Default)]
pub struct LastSeen {
    launcher: Option<(Launcher, Instant)>,
    /// That of the last rank or launcher to start.
    environment: Option<Environment>,
}

/// What a command that is about to start shows. It costs nothing unless a launcher is among its
/// words, or its tasks were counted by GPU.
pub fn at_start(step: &Step, subject: &Subject, environment: &Environment) -> Fact<Geometry> {
    let is_task = subject.moment == Moment::TaskStart;
    let is_asked = match subject.moment {
        Moment::TaskStart => subject.first_on_node && step.id != StepId::Batch,
        Moment::Run(_) | Moment::Check => true,
        Moment::TaskProlog | Moment::Running | Moment::End => false,
    };
    if !is_asked || (is_task && has_task_prolog(environment)) {
        return Fact::NotAsked;
    }
    let may_be_multiplied = is_task
        && step.tasks > 1
        && step.node_index == 0
        && environment.get("SLURM_NTASKS_PER_GPU").is_some();
    if !may_be_multiplied && !subject.command.iter().any(launchers::is_mentioned_in) {
        return Fact::NotAsked;
    }
    let (step, command, environment) =
        (step.clone(), subject.command.to_vec(), environment.clone());
    let view = (!is_task || !step.container).then(|| subject.view.afresh());
    let read = move || {
        let layout = layout::of(&step, &environment);
        let launcher = command::launcher_of(&command, &environment, view.as_ref())?.map(|found| {
            let copies = if is_task {
                in_every_task(&found, &step, &layout)
            } else {
                Copies::single()
            };
            let mut launcher = describe(&found, copies, &step, &layout, &environment);
            launcher.is_port_taken = is_port_taken(&launcher, &[]);
            launcher
        });
        let asked = may_be_multiplied
            .then(|| batch::tasks_asked(&step, &command))
            .flatten();
        Ok(Geometry {
            tasks_asked: asked.filter(|asked| *asked < layout.tasks),
            layout,
            launcher,
            ..Geometry::default()
        })
    };
    deadline::until(subject.deadline, "reading the launcher's settings", read).into()
}

/// For a step that has failed. What the watcher saw overrules what the script predicts.
pub fn at_end(
    step: &Step,
    task: &FirstTask,
    script: &Script,
    seen: &LastSeen,
    end: Instant,
) -> Fact<Geometry> {
    let (step, script, seen) = (step.clone(), script.clone(), seen.clone());
    let (command, environment, view) = (
        task.command.clone(),
        task.environment.clone(),
        task.view.afresh(),
    );
    let read = move || {
        let layout = layout::of(&step, &environment);
        let predicted = unseen_launcher(&step, &layout, (&command, &environment, &view), &script);
        let mut launcher = match seen.launcher {
            Some((launcher, when)) => Some(launcher).filter(|_| when.elapsed() < RECENT),
            None => predicted.clone(),
        };
        if let Some(launcher) = &mut launcher {
            // The copies that died at once were never seen.
            if let Some(all) = predicted.filter(|it| it.copies.here > launcher.copies.here) {
                launcher.copies = all.copies;
            }
            launcher.is_port_taken = is_port_taken(launcher, &[]);
        }
        let of_program = script.programs.last().map(|last| &last.environment);
        let of_ranks = seen
            .environment
            .as_ref()
            .or(of_program)
            .unwrap_or(&environment);
        Ok(Geometry {
            network: Some(network::of(&view, of_ranks, &layout)),
            world_size: of_ranks.number("WORLD_SIZE"),
            layout,
            launcher,
            ..Geometry::default()
        })
    };
    Fact::from(deadline::until(
        end,
        "reading the launcher's settings",
        read,
    ))
    .if_obtained()
}

fn unseen_launcher(
    step: &Step,
    layout: &Layout,
    (command, environment, view): (&[OsString], &Environment, &View),
    script: &Script,
) -> Option<Launcher> {
    if let Some(found) =
        command::launcher_of(command, environment, (!step.container).then_some(view)).ok()?
    {
        return Some(describe(
            &found,
            in_every_task(&found, step, layout),
            step,
            layout,
            environment,
        ));
    }
    let mut programs = script.programs.iter().rev();
    let mut found = programs
        .find_map(|it| command::launcher_of(&it.words, &it.environment, Some(&it.view)).ok()?)?;
    found.reading.spelling.place = Place::Script;
    let copies = if Signs::of_shell(&script.text).vary_nothing() {
        Copies {
            are_identical: false,
            ..in_every_task(&found, step, layout)
        }
    } else {
        Copies::single()
    };
    Some(describe(&found, copies, step, layout, environment))
}

/// It may give each task variables of its own, after the check.
fn has_task_prolog(environment: &Environment) -> bool {
    let names = ["SLURM_TASK_PROLOG", wire::step::HAS_TASK_PROLOG];
    names.iter().any(|name| environment.get(name).is_some())
}

/// The parts of a heterogeneous step may have commands of their own.
fn starts_tasks_alike(step: &Step, environment: &Environment) -> bool {
    step.leader.is_none() && !has_task_prolog(environment)
}

fn in_every_task(found: &Found, step: &Step, layout: &Layout) -> Copies {
    let is_uniform = starts_tasks_alike(step, &found.environment);
    let is_blind = || {
        found
            .view
            .as_ref()
            .is_some_and(|view| signs::is_blind_to_task(view, &found.reading.sources))
    };
    Copies {
        here: layout.tasks_here,
        are_identical: is_uniform,
        share_settings: is_uniform,
        do_same_work: is_uniform && layout.tasks > 1 && is_blind(),
        ..Copies::default()
    }
}

/// `of_task` has Slurm's own variables.
fn describe(
    found: &Found,
    copies: Copies,
    step: &Step,
    layout: &Layout,
    of_task: &Environment,
) -> Launcher {
    let reading = &found.reading;
    let mut settings = reading.settings.clone();
    settings.host = hosts::locate(&reading.address, &step.node, of_task);
    // DeepSpeed discards the mask once it is given a count.
    let own_mask = found
        .environment
        .text(mask::VARIABLE)
        .filter(|_| reading.kind != Kind::Deepspeed);
    let visible_gpus = match reading
        .mask
        .clone()
        .or(own_mask)
        .map(|text| Mask::parse(&text))
    {
        Some(Mask::Indexes(indexes)) => Some(indexes.len() as u32),
        Some(Mask::Uuids(uuids)) => Some(uuids.len() as u32),
        _ => None,
    };
    Launcher {
        kind: reading.kind,
        spelling: reading.spelling.clone(),
        settings,
        copies,
        visible_gpus: visible_gpus
            .map(|count| count.min(layout.gpus_of_task))
            .filter(|count| *count > 0),
        ..Launcher::default()
    }
}

/// Whether a socket that is not among `own` listens where the launcher must.
fn is_port_taken(Launcher { settings, kind, .. }: &Launcher, own: &[u64]) -> bool {
    let is_others =
        |socket: &sockets::Socket| socket.listens_at(settings.port) && !own.contains(&socket.inode);
    // DeepSpeed's listener is a worker.
    settings.meeting == Meeting::Ranked(0)
        && *kind != Kind::Deepspeed
        && sockets::all().iter().any(is_others)
}
