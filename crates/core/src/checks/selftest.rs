//! Compares what the real driver did with what the checks predict, by the very code that they use.

use wire::text::printable;

use super::{numbering, numbering::Selection};
use crate::model::{
    devices::{Card, GpuId, Standing},
    fact::Fact,
    facts::Facts,
    health::{Driver, GpuHealth},
    mask,
    mask::{Mask, ORDERS},
    selftest::{Agreement, Comparison, Observations, Trial},
};

/// The statuses by which `cuInit` says that the mask or the order leaves it no device.
const NOTHING_SELECTED: [i32; 2] = [100, 101];
const NO_GPU: &str = "no GPU";

pub fn compare(observations: &Observations) -> Vec<Comparison> {
    let mut rows = Vec::new();
    let reachable = observations.devices.reachable();
    for card in observations
        .cards
        .iter()
        .filter(|card| reachable.contains(&card.minor) && !card.excluded)
    {
        let gpu = observations
            .nvml
            .gpus
            .iter()
            .find(|gpu| gpu.target.minor == Some(card.minor));
        rows.push(readings(observations, card, gpu));
        rows.extend(
            gpu.filter(|gpu| gpu.card.is_some())
                .map(|gpu| mig(observations, card, gpu)),
        );
    }
    rows.extend(
        observations
            .trials
            .iter()
            .map(|trial| selection(observations, trial)),
    );
    rows
}

fn verdict(agrees: bool) -> Agreement {
    if agrees {
        Agreement::Agrees
    } else {
        Agreement::Differs
    }
}

fn readings(observations: &Observations, card: &Card, gpu: Option<&GpuHealth>) -> Comparison {
    let (observed, agrees) = match gpu {
        None if observations.nvml.driver != Driver::NoFault => {
            ("it refuses this kernel module".to_owned(), false)
        }
        None => (observations.nvml.unknown.join("; "), false),
        Some(GpuHealth {
            fails_to_start: true,
            ..
        }) => ("the card cannot be initialised".to_owned(), true),
        Some(GpuHealth {
            lost: Some(sign), ..
        }) => (sign.clone(), true),
        Some(GpuHealth {
            card: Some(known),
            unknown,
            ..
        }) if unknown.is_empty() && !is_same(known, card) => (
            format!(
                "another card: nvidia{} at {}",
                known.minor.minor(),
                known.address
            ),
            false,
        ),
        Some(gpu) if gpu.unknown.is_empty() => (summary(gpu), true),
        Some(gpu) => (gpu.unknown.join("; "), false),
    };
    let question = format!("NVML on nvidia{}", card.minor.minor());
    Comparison {
        question,
        predicted: "this card, in full".to_owned(),
        observed,
        verdict: verdict(agrees),
    }
}

fn is_same(known: &Card, listed: &Card) -> bool {
    (known.minor, &known.address, &known.uuid) == (listed.minor, &listed.address, &listed.uuid)
}

fn summary(gpu: &GpuHealth) -> String {
    let capability = gpu.card.as_ref().and_then(|card| card.capability);
    let capability = capability.map_or("no capability".to_owned(), |(major, minor)| {
        format!("sm_{major}{minor}")
    });
    let state = if gpu.is_faulty() {
        "a fault, which `check` names"
    } else {
        "no fault"
    };
    format!(
        "{capability}, {} ECC errors, {state}",
        gpu.uncorrected_errors
    )
}

/// procfs shows instances, and only NVML shows the mode. So a card without instances may be in
/// either.
fn mig(observations: &Observations, card: &Card, gpu: &GpuHealth) -> Comparison {
    let instances = observations
        .mig_instances
        .iter()
        .filter(|minor| **minor == card.minor)
        .count();
    let (predicted, verdict) = match instances {
        0 => ("no instance".to_owned(), Agreement::NotPredicted),
        _ => (format!("on, with {instances} instances"), verdict(gpu.mig)),
    };
    let observed = if gpu.mig { "on" } else { "off" }.to_owned();
    Comparison {
        question: format!("MIG on nvidia{}", card.minor.minor()),
        predicted,
        observed,
        verdict,
    }
}

fn selection(observations: &Observations, trial: &Trial) -> Comparison {
    let minor_at = |address: &String| {
        observations
            .cards
            .iter()
            .find(|card| card.address == *address)
    };
    let found: Option<Vec<GpuId>> = trial
        .found
        .iter()
        .map(|address| Some(minor_at(address)?.minor))
        .collect();
    let observed = match (trial.status, &found) {
        (None, _) => "libcuda did not load, crashed or hung".to_owned(),
        (Some(0), Some(minors)) => names(minors),
        (Some(0), None) => trial.found.join(" "),
        (Some(status), _) => format!("error {status}"),
    };
    let found_nothing = trial
        .status
        .is_some_and(|status| NOTHING_SELECTED.contains(&status));
    let (predicted, verdict) = match predict(observations, trial) {
        Selection::Nothing => (NO_GPU.to_owned(), verdict(found_nothing)),
        Selection::Cards(minors) => (
            names(&minors),
            verdict(trial.status == Some(0) && found == Some(minors)),
        ),
        Selection::Something => ("some device".to_owned(), verdict(!trial.found.is_empty())),
        Selection::Unknown(_) if trial.status.is_none() => {
            ("an answer".to_owned(), Agreement::Differs)
        }
        Selection::Unknown(_) => ("unknown".to_owned(), Agreement::NotPredicted),
    };
    let shown = |value: &Option<String>| {
        value.as_ref().map_or("unset".to_owned(), |it| {
            format!("\"{}\"", printable(it, 100))
        })
    };
    let question = match trial.order.as_deref() {
        Some(mask::PCI_ORDER) => format!("mask {}", shown(&trial.mask)),
        _ => format!("mask {}, order {}", shown(&trial.mask), shown(&trial.order)),
    };
    Comparison {
        question,
        predicted,
        observed,
        verdict,
    }
}

fn predict(observations: &Observations, trial: &Trial) -> Selection {
    let order = trial
        .order
        .clone()
        .map(|order| (mask::ORDER.to_owned(), order));
    let facts = Facts {
        variables: order.into_iter().collect(),
        devices: observations.devices.clone(),
        cards: Fact::Known(observations.cards.clone()),
        ..Facts::default()
    };
    let usable = numbering::usable_cards(&facts).unwrap_or_default();
    let every_card = Mask::Indexes((0..usable.len() as u32).collect());
    let mask = trial.mask.as_deref().map_or(every_card, Mask::parse);
    let has_valid_order = trial
        .order
        .as_deref()
        .is_none_or(|order| ORDERS.contains(&order));
    match mask {
        _ if !has_valid_order || usable.is_empty() => Selection::Nothing,
        Mask::Hidden => Selection::Nothing,
        // The checks leave a mask of instances alone, and so count on its working.
        Mask::Mig if !observations.mig_instances.is_empty() => Selection::Something,
        Mask::Mig => Selection::Unknown("there is no instance"),
        _ if usable.iter().any(|card| card.standing == Standing::Unknown) => {
            Selection::Unknown("a card is in doubt")
        }
        mask => numbering::select(&facts, &mask, true),
    }
}

fn names(minors: &[GpuId]) -> String {
    minors
        .iter()
        .map(|minor| format!("nvidia{}", minor.minor()))
        .collect::<Vec<_>>()
        .join(" ")
}
