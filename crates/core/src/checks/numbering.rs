//! Which cards CUDA counts for a process, and which of them a mask selects.

use crate::model::{
    devices::{Card, GpuId, Standing},
    facts::Facts,
    mask,
    mask::{Mask, ORDER, PCI_ORDER, UuidReader},
};

pub enum Selection {
    Nothing,
    /// At least one GPU, and every reachable one would do.
    Something,
    /// By their minors.
    Cards(Vec<GpuId>),
    Unknown(&'static str),
}

/// The minors of the cards that the process can open, less those that CUDA is known to pass over.
pub fn usable(facts: &Facts) -> Vec<GpuId> {
    let is_left_out = |card: &Card| card.excluded || card.standing == Standing::Skipped;
    let mut minors = facts.devices.reachable();
    minors.retain(|minor| {
        !facts
            .known_cards()
            .any(|card| card.minor == *minor && is_left_out(card))
    });
    minors
}

/// The same cards in PCI order, if the driver's list was read.
pub fn usable_cards(facts: &Facts) -> Option<Vec<&Card>> {
    Some(
        facts
            .reachable_cards()?
            .into_iter()
            .filter(|card| card.standing != Standing::Skipped)
            .collect(),
    )
}

/// The cards that CUDA may or may not count, among those up to the last of `own`. Each could shift
/// their numbers.
pub fn doubts_up_to(facts: &Facts, own: &[GpuId]) -> Vec<GpuId> {
    let cards = usable_cards(facts).unwrap_or_default();
    let end = cards
        .iter()
        .rposition(|card| own.contains(&card.minor))
        .map_or(0, |last| last + 1);
    cards[..end]
        .iter()
        .filter(|card| card.standing == Standing::Unknown)
        .map(|card| card.minor)
        .collect()
}

/// What `mask` selects if CUDA counts every usable card. Without `needs_names`, only whether it
/// selects any matters.
pub fn select(facts: &Facts, mask: &Mask, needs_names: bool) -> Selection {
    let cards = usable_cards(facts);
    let positions = match (mask, &cards) {
        (Mask::Hidden | Mask::Mig, _) => return Selection::Something,
        (Mask::Indexes(indexes), _) if mask::select(indexes, usable(facts).len()).is_empty() => {
            Vec::new()
        }
        (Mask::Indexes(_), _) if !needs_names => return Selection::Something,
        (_, None) => return Selection::Unknown("the driver's list of GPUs was not read"),
        (_, Some(cards)) if cards.is_empty() => {
            return Selection::Unknown("the driver lists none of the reachable GPUs");
        }
        (Mask::Indexes(_), _) if uses_mps(facts) => {
            return Selection::Unknown("an MPS daemon numbers the GPUs");
        }
        (Mask::Indexes(_), Some(cards)) if !is_in_pci_order(facts) && !is_one_model(cards) => {
            return Selection::Unknown("CUDA puts the fastest of the reachable models first");
        }
        (Mask::Indexes(indexes), Some(cards)) => mask::select(indexes, cards.len()),
        (Mask::Uuids(entries), Some(cards)) => match by_uuid(entries, cards) {
            Ok(positions) => positions,
            Err(cause) => return Selection::Unknown(cause),
        },
    };
    match cards {
        Some(cards) if !positions.is_empty() => {
            Selection::Cards(positions.iter().map(|at| cards[*at].minor).collect())
        }
        _ => Selection::Nothing,
    }
}

fn by_uuid(entries: &[String], cards: &[&Card]) -> Result<Vec<usize>, &'static str> {
    let uuids: Option<Vec<&str>> = cards.iter().map(|card| card.uuid.as_deref()).collect();
    let uuids = uuids.ok_or("the driver does not show every GPU's UUID")?;
    let [older, newer] = UuidReader::BOTH.map(|reader| reader.positions(entries, &uuids));
    if older != newer {
        return Err("drivers differ on a UUID that is written so");
    }
    Ok(if mask::has_repeat(&older) {
        Vec::new()
    } else {
        older
    })
}

/// A misspelt order counts as what it will be repaired to. Unrepaired, it lets CUDA select nothing
/// at all.
pub fn is_in_pci_order(facts: &Facts) -> bool {
    facts.variable(ORDER).and_then(mask::order_meant_by) == Some(PCI_ORDER)
}

pub fn is_one_model(cards: &[&Card]) -> bool {
    cards
        .windows(2)
        .all(|pair| pair[0].model.is_some() && pair[0].model == pair[1].model)
}

pub fn uses_mps(facts: &Facts) -> bool {
    [
        "CUDA_MPS_PIPE_DIRECTORY",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    ]
    .iter()
    .any(|name| facts.variable(name).is_some())
}
