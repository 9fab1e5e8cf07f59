//! Puts `selftest`'s questions to the real driver. Each call is made in a child with a deadline,
//! and only reads.

use std::{
    ffi::OsStr,
    path::Path,
    time::{Duration, Instant},
};

use host::{cards, devices, driver};
use preflight_core::model::{
    devices::Card,
    environment::Environment,
    health::Target,
    mask,
    mask::{Mask, PCI_ORDER},
    selftest::{Observations, SCHEMA, Trial},
};
use root::{nvml, nvml::Order};
use wire::{
    child::OWN_BINARY,
    cuda::{self, Listing},
};

/// Longer than CUDA waits for Fabric Manager.
const PATIENCE: Duration = Duration::from_secs(45);
const NO_DEVICE: i32 = 100;

/// `{A}` is the UUID of the first reachable card, `{B}` of the last, `{a}` the start of A, and `{n}` their number.
#[rustfmt::skip]
const MASKS: &[&str] = &[
    "", "-1", "0", "{n}", "1,0", "0,0", "0,{n},1", "0, 1", "0-3", "-0", "4294967296", "\"0\"", "all",
    "GPU-{A}", "GPU-{B},GPU-{A}", "GPU-{a}", "GPU-{A without dashes}", "GPU-{A})", " GPU-{A}", "0,GPU-{B}", "GPU-{a}x",
];
const ORDERS: &[&str] = &["FASTEST_FIRST", "pci_bus_id", ""];

/// A mask and an order, either of which may be unset.
type Setting = (Option<String>, Option<String>);

/// With `masks`, those are tried in place of the usual ones.
pub fn observe(
    environment: &Environment,
    masks: &[String],
    in_job: bool,
) -> Result<Observations, String> {
    let devices = devices::scan();
    let reachable = devices.reachable();
    if reachable.is_empty() {
        return Err(
            "this process can open no NVIDIA GPU: try `srun --gres=gpu:2 gpu-preflight selftest`"
                .to_owned(),
        );
    }
    if environment
        .pairs()
        .any(|(name, _)| name.to_string_lossy().starts_with("CUDA_MPS_"))
    {
        return Err(
            "under MPS a daemon numbers the GPUs: run it in a job that has no CUDA_MPS_ variable"
                .to_owned(),
        );
    }
    let mut cards = driver::cards(&devices.addresses, PATIENCE)?;
    let is_reachable = |card: &&Card| reachable.contains(&card.minor) && !card.excluded;
    let targets: Vec<Target> = cards.iter().filter(is_reachable).map(Target::of).collect();

    let start = Instant::now();
    let mut health = nvml::ask(&Order::of(&targets), PATIENCE).for_user();
    let nvml_ms = start.elapsed().as_millis() as u64;
    for gpu in &mut health.gpus {
        gpu.holders.clear();
    }
    // A UUID that procfs gives stays, so that NVML's can be compared with it.
    let from_procfs = cards.clone();
    cards::complete(&mut cards, &health.gpus);
    for (card, original) in cards.iter_mut().zip(from_procfs) {
        card.uuid = original.uuid.or(card.uuid.take());
    }

    let mut observations = Observations {
        schema: SCHEMA,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        in_job,
        cgroup_version: if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            2
        } else {
            1
        },
        mig_instances: reachable
            .iter()
            .flat_map(|minor| vec![*minor; driver::mig_instances(*minor)])
            .collect(),
        devices,
        cards,
        nvml: health,
        nvml_ms,
        trials: Vec::new(),
    };
    let mut settings = usual_settings(&observations);
    if masks.is_empty() {
        settings
            .extend(jobs_own_mask(environment, &observations.cards).map(|mask| (Some(mask), None)));
    } else {
        settings.truncate(1);
        settings.extend(
            masks
                .iter()
                .map(|mask| (Some(mask.clone()), Some(PCI_ORDER.to_owned()))),
        );
    }
    for setting in settings {
        let trial = try_setting(environment, setting);
        // A driver that cannot start at all would give the same answer to every other question.
        let is_hopeless =
            observations.trials.is_empty() && !matches!(trial.status, Some(0 | NO_DEVICE));
        observations.trials.push(trial);
        if is_hopeless {
            break;
        }
    }
    Ok(observations)
}

/// The first has no mask, and asks for PCI order.
fn usual_settings(observations: &Observations) -> Vec<Setting> {
    let reachable = observations.devices.reachable();
    let cards = observations
        .cards
        .iter()
        .filter(|card| reachable.contains(&card.minor));
    let uuids: Vec<&str> = cards
        .filter_map(|card| card.uuid.as_deref()?.strip_prefix("GPU-"))
        .collect();
    let (first, last) = (uuids.first().unwrap_or(&""), uuids.last().unwrap_or(&""));

    let mut settings = vec![(None, Some(PCI_ORDER.to_owned())), (None, None)];
    settings.extend(ORDERS.iter().map(|order| (None, Some((*order).to_owned()))));
    for pattern in MASKS {
        let mask = pattern
            .replace("{n}", &reachable.len().to_string())
            .replace("{A}", first)
            .replace("{B}", last)
            .replace("{a}", first.split('-').next().unwrap_or_default())
            .replace("{A without dashes}", &first.replace('-', ""));
        settings.push((Some(mask), Some(PCI_ORDER.to_owned())));
    }
    settings
}

/// The mask that Slurm set, which alone names MIG instances. Any other text is the user's, and
/// stays out of the report.
fn jobs_own_mask(environment: &Environment, cards: &[Card]) -> Option<String> {
    let mask = environment.text(mask::VARIABLE)?;
    let is_slurms = |entry: &str| {
        let is_card = cards.iter().any(|card| card.uuid.as_deref() == Some(entry));
        is_card || entry.parse::<u8>().is_ok() || Mask::parse(entry) == Mask::Mig
    };
    mask.split(',').all(is_slurms).then_some(mask)
}

fn try_setting(environment: &Environment, (mask, order): Setting) -> Trial {
    let mut environment = environment.clone();
    environment.edit(mask::VARIABLE, mask.as_deref().map(OsStr::new));
    environment.edit(mask::ORDER, order.as_deref().map(OsStr::new));
    let start = Instant::now();
    let (status, found) =
        match cuda::list_devices(Path::new(OWN_BINARY), environment.entries(), PATIENCE) {
            Listing::Found(found) => (Some(0), found),
            Listing::Refused { status, .. } => (status, Vec::new()),
            Listing::Unknown(_) => (None, Vec::new()),
        };
    Trial {
        mask,
        order,
        status,
        found,
        ms: start.elapsed().as_millis() as u64,
    }
}

/// Replaces each UUID, which is as good as a serial number, with a made-up one that the same masks
/// select.
pub fn anonymise(observations: &mut Observations) {
    let mut seen: Vec<String> = Vec::new();
    let mut replace = |uuid: &mut String| {
        if !seen.contains(uuid) {
            seen.push(uuid.clone());
        }
        let number = seen
            .iter()
            .position(|other| other == uuid)
            .unwrap_or_default();
        let kind = if uuid.starts_with("MIG-") {
            "MIG"
        } else {
            "GPU"
        };
        *uuid = format!("{kind}-{number:02x}abcdef-0000-4000-8000-000000000000");
    };
    let from_nvml = observations
        .nvml
        .gpus
        .iter_mut()
        .filter_map(|gpu| gpu.card.as_mut());
    for uuid in observations
        .cards
        .iter_mut()
        .chain(from_nvml)
        .filter_map(|card| card.uuid.as_mut())
    {
        replace(uuid);
    }
    let usual = usual_settings(observations);
    for (at, trial) in observations.trials.iter_mut().enumerate() {
        if let Some((mask, _)) = usual.get(at) {
            trial.mask = mask.clone();
        } else if let Some(jobs_own) = &mut trial.mask {
            let mut entries: Vec<String> = jobs_own.split(',').map(str::to_owned).collect();
            entries
                .iter_mut()
                .filter(|entry| entry.parse::<u8>().is_err())
                .for_each(&mut replace);
            *jobs_own = entries.join(",");
        }
    }
}
