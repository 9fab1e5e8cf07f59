//! The part that chooses srun's `--mpi`, as the user. Whenever it is in doubt it changes nothing.

use std::{
    env,
    io::{self, Read},
};

use wire::{
    exchange::{Once, Reply, Request},
    option::Mode,
    step::Step,
    text::printable,
};

use super::{Status, print};
use crate::{
    checks::pmi,
    gather::{self, slurm::Files, srun::Srun},
    model::{
        config::Config,
        environment::Environment,
        finding::Finding,
        mpi::{CHOICE, Choice, Pmi, TYPE},
    },
    policy::{self, Policy},
};

pub fn run() -> Status {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let reply = match Request::decode(&bytes) {
        Ok(request) => answer(&request),
        Err(cause) => Reply { trouble: Some(format!("the plugin's request is invalid: {cause}")), ..Reply::default() },
    };
    print(&reply.encode()).map(|()| false)
}

fn answer(request: &Request) -> Reply {
    let environment = Environment::new(request.environment.clone());
    let words = request.command.get(1..).unwrap_or_default();
    let edit = |name: &str, value: Option<String>| (name.to_owned(), value.map(Into::into));
    let mut reply = Reply::default();

    let (inherited, outer_choice) = (environment.text(TYPE), environment.text(CHOICE));
    // A type that was chosen for an outer step is no choice of the user's.
    let is_ours = matches!(
        outer_choice.as_deref().and_then(Choice::parse),
        Some(Choice::Replaced { new, .. }) if Some(new) == inherited.as_deref()
    );
    let srun = Srun::parse(words, &environment);
    let flag = srun.as_ref().map_or_else(|| gather::srun::likely_type(words), Srun::mpi);
    let chosen = flag.or(inherited.clone().filter(|_| !is_ours));

    if chosen.as_deref().and_then(Pmi::of_type) == Some(Pmi::None) {
        let option = srun.and_then(|srun| srun.option().ok()?);
        // A partition may have a mode of its own, and only a node knows which the job gets.
        let is_off = |config: Config| {
            config.partitions.is_empty()
                && Policy::new(config, Some(&Step { option, ..request.step.clone() })).mode == Mode::Off
        };
        if !gather::config::load(request.step.config.as_deref(), &request.step.slurm_conf).map_or(true, is_off) {
            reply.edits.push(edit(CHOICE, Some(Choice::NoneOnPurpose.to_string())));
        }
    } else if let Some((finding, old, new)) =
        srun.filter(|_| chosen.is_none()).and_then(|srun| select(&srun, &request.step, inherited))
    {
        let new = new.to_string();
        reply.edits.push(edit(CHOICE, Some(Choice::Replaced { old: &old, new: &new }.to_string())));
        let Finding { code, message, .. } = finding;
        let line = format!("gpu-preflight: fixed[{code}] in srun: chose --mpi={new}, because {message}");
        reply.messages.push(Once { per_job: false, key: code.to_string(), text: printable(&line, 1000) + "\n" });
        reply.edits.push(edit(TYPE, Some(new)));
    } else if outer_choice.is_some() {
        reply.edits.push(edit(CHOICE, None));
    }
    reply
}

/// What would go wrong, under which type, and the type to use instead. The cheapest questions come first.
fn select(srun: &Srun, step: &Step, inherited: Option<String>) -> Option<(Finding, String, Pmi)> {
    if let Some(folder) = srun.folder() {
        env::set_current_dir(folder).ok()?;
    }
    let environment = srun.task_environment()?;
    let command = srun.task_command(&environment);
    let mpi = gather::mpi::started_by(&command, &environment)?;
    let files = Files::read(&step.slurm_conf).ok()?;
    if srun.may_be_filtered(&files) || srun.may_send_other_than(&command[0], &files) {
        return None;
    }
    let old = inherited.or(files.slurm.get("MpiDefault").map(str::to_lowercase)).unwrap_or("none".to_owned());
    let finding = pmi::fault(&mpi, &old, srun.fewest_tasks())?;

    let config = gather::config::load(step.config.as_deref(), &step.slurm_conf).ok()?;
    let option = srun.option().ok()?;
    let repairs = |step: Step| {
        let policy = Policy::new(config.clone(), Some(&Step { option: option.clone(), ..step }));
        policy.mode >= Mode::Fix && policy.config.repairs(finding.code) && policy.rate(finding.clone()).is_some()
    };
    let may_repair = match srun.partitions(&files) {
        Some(names) => names.into_iter().all(|name| repairs(Step { partition: Some(name), ..step.clone() })),
        None => repairs(Step { site_mode: step.site_mode.or(Some(policy::mildest_mode(&config))), ..step.clone() }),
    };
    if !may_repair {
        return None;
    }
    let installed = gather::mpi::plugins::installed(&files, &step.slurm_bin.as_ref()?.join("srun"), srun.environment)?;
    let new = mpi.working().find(|pmi| installed.contains(pmi))?;
    Some((finding, old, new))
}
