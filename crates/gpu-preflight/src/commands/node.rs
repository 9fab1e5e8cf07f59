//! `node`: every GPU of this node, for `HealthCheckProgram` or NHC. The prolog judges a job's GPUs the same way.

use std::{path::PathBuf, time::Duration};

use nix::unistd::geteuid;
use wire::{
    code::{Family, Severity},
    option::Mode,
    step::Step,
};

use super::{Status, json, print};
use crate::{
    checks,
    gather::{
        self, driver,
        numbering::{self, Numbering},
        nvml::{self, Order},
        slurm::Files,
        survey::Survey,
    },
    model::{
        devices::Card,
        environment::Environment,
        facts::Facts,
        finding::Finding,
        health::{Driver, GpuHealth, Health, Target},
        record::{Gpu, Record, Report, Source, Stage},
    },
    output::{self, drain, message},
    policy::Policy,
};

/// Slurm kills a `HealthCheckProgram` after 60 s.
const LONGEST_WAIT: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub struct Site {
    /// Use this config instead of the usual one
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where scontrol, sinfo and squeue are, if not in /usr/bin or /usr/local/bin
    #[arg(long, value_name = "DIR")]
    pub slurm_bin: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the record and its facts as JSON
    #[arg(long)]
    json: bool,
    /// Neither log nor drain, also as root
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    site: Site,
}

pub fn run(arguments: &Arguments) -> Status {
    let environment = Environment::of_this_process();
    let node = gather::step::under_plugstack(Step {
        config: arguments.site.config.clone(),
        node: environment.text("SLURMD_NODENAME").unwrap_or_else(gather::step::host_name),
        slurm_conf: gather::step::slurm_conf(&environment),
        slurm_bin: arguments.site.slurm_bin.clone(),
        ..Step::default()
    });
    let policy = Policy::new(gather::config::load(node.config.as_deref(), &node.slurm_conf)?, Some(&node));
    let (mut facts, findings) = judge(look(&node, Duration::from_millis(policy.config.node.timeout_ms)), &policy);

    let acts = geteuid().is_root() && !arguments.dry_run && policy.mode != Mode::Off;
    if let (Some(fault), Some(health)) = (to_drain_for(&findings, &policy).filter(|_| acts), &mut facts.health) {
        let drained = drain::drain(&node, fault);
        health.consequence =
            Some(drained.map_or_else(
                |cause| format!("the node could not be drained: {cause}"),
                |()| "the node is drained".into(),
            ));
    }
    let heading = Record {
        node: node.node,
        cluster: gather::slurm::cluster(&node.slurm_conf),
        ..gather::step::heading(None, policy.mode)
    };
    let record = record(&heading, Stage::Node, &facts, &policy);
    if acts && findings.iter().any(Finding::matters) {
        output::log(&record, &policy.config.log);
    }
    if arguments.json {
        let mut object = serde_json::to_value(&record).map_err(|error| error.to_string())?;
        object["facts"] = serde_json::to_value(&facts).map_err(|error| error.to_string())?;
        print(&json(&object, true)?)?;
    } else {
        let summary = message::summary(&record, &facts);
        let lines = summary.split_inclusive('\n').filter(|line| !line.starts_with("  mask:")).map(str::to_owned);
        print(
            &lines
                .chain(record.findings.iter().map(|finding| message::finding(finding, &record.node)))
                .collect::<String>(),
        )?;
    }
    Ok(findings.iter().any(|finding| finding.stands_as(Severity::Error)))
}

/// The cards that Slurm hands out: those that the driver has, and those that gres.conf says it should have.
fn look(node: &Step, limit: Duration) -> Health {
    let numbering = Files::read(&node.slurm_conf).and_then(|files| Numbering::read(&files, &node.node)).ok();
    let devices = gather::devices::scan();
    // A gres.conf that is shared by the whole cluster says nothing of a machine that slurm.conf does not list.
    let should_have =
        numbering.as_ref().is_some_and(|numbering| numbering.expects_nvidia() && numbering.declared.is_some());
    if !devices.has_nvidia() && !should_have {
        return Health::default();
    }
    let survey = geteuid().is_root().then(|| Survey::new(limit).ok()).flatten();
    let cards =
        survey.as_ref().map_or_else(|| driver::cards(&devices.addresses, limit).unwrap_or_default(), Survey::cards);
    // A card is often left out of gres.conf because it is broken, and that is no reason to drain the node.
    let is_left_out = |card: &Card| should_have && numbering.as_ref().is_some_and(|it| it.leaves_out(card));
    let mut targets: Vec<Target> =
        cards.iter().filter(|card| !card.excluded && !is_left_out(card)).map(Target::of).collect();
    if cards.is_empty() {
        targets.extend(
            devices.addresses.iter().map(|address| Target { address: Some(address.clone()), ..Target::default() }),
        );
    } else {
        let listed = numbering
            .iter()
            .flat_map(|numbering| numbering.gres.minors())
            .map(|minor| numbering::by_minor(minor, &cards));
        targets.extend(listed.filter(|target| target.address.is_none()));
    }
    let mut health = examine(Ok(targets), &cards, |targets| match &survey {
        Some(survey) if survey.is_slow() => {
            survey.examine(targets, LONGEST_WAIT.min(limit * targets.len().max(1) as u32))
        }
        Some(survey) => survey.examine(targets, limit),
        None => Ok(nvml::ask(&Order { waits_for_fabric: true, ..Order::of(targets) }, limit).for_user()),
    });
    health.unknown.extend(numbering.and_then(|numbering| numbering.shortfall(devices.addresses.len())));
    health
}

/// Settles what needs no NVML, and has `ask` examine the rest.
pub fn examine(
    targets: Result<Vec<Target>, String>,
    cards: &[Card],
    ask: impl Fn(&[Target]) -> Result<Health, String>,
) -> Health {
    if driver::version().is_none() {
        return Health { driver: Driver::Missing, ..Health::default() };
    }
    // An empty list may be a masked /proc.
    let has_whole_list = !cards.is_empty() && cards.len() == driver::addresses().len();
    let is_gone = |target: &Target| has_whole_list && target.address.is_none();
    let (gone, present): (Vec<Target>, Vec<Target>) = targets.iter().flatten().cloned().partition(is_gone);
    // Even without a card to ask about, NVML tells whether the driver works.
    let mut health = ask(&present).unwrap_or_else(|cause| Health { unknown: vec![cause], ..Health::default() });
    let lost = Some("gres.conf lists it, and the driver does not".to_owned());
    health.gpus.extend(gone.into_iter().map(|target| GpuHealth { target, lost: lost.clone(), ..GpuHealth::default() }));
    health.unknown.extend(targets.err());
    health
}

pub fn judge(health: Health, policy: &Policy) -> (Facts, Vec<Finding>) {
    let facts = Facts { devices: gather::devices::scan(), health: Some(health), ..Facts::default() };
    let findings = findings(&facts, policy);
    (facts, findings)
}

fn findings(facts: &Facts, policy: &Policy) -> Vec<Finding> {
    checks::of_node(facts).into_iter().filter_map(|finding| policy.rate(finding)).collect()
}

/// What is not known never drains, and `log` only logs.
pub fn to_drain_for<'a>(findings: &'a [Finding], policy: &Policy) -> Option<&'a Finding> {
    let drains = |finding: &&Finding| {
        finding.matters()
            && finding.code.entry().family == Family::Node
            && policy.config.node.drain.contains(&finding.code)
    };
    findings.iter().find(drains).filter(|_| policy.mode >= Mode::Warn)
}

pub fn record(heading: &Record, stage: Stage, facts: &Facts, policy: &Policy) -> Record {
    let gpu = |gpu: &GpuHealth| {
        let card = gpu.card.clone().unwrap_or_default();
        Gpu { index: None, device: Some(gpu.name()), uuid: gpu.target.uuid.clone().or(card.uuid), model: card.model }
    };
    let gpus = facts.health.iter().flat_map(|health| &health.gpus).map(gpu).collect();
    let source = if geteuid().is_root() { Source::Root } else { Source::Task };
    Record { source, ..heading.with(Report { stage, gpus, findings: findings(facts, policy) }) }
}
