//! Whether a libcuda that is not the kernel module's own will start over it.
//!
//! The rules are those that NVIDIA's libraries showed. Where they differ from one build to the
//! next, a build that was not measured is unknown.

use std::path::Path;

use super::Case;
use crate::model::{
    compatibility::{ACCEPTS_OWN_BRANCH, ACCEPTS_UNLISTED_BRANCH, LAST_TO_REFUSE_GEFORCE, numbers},
    devices::Card,
    software::DriverLibrary,
};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub enum Verdict {
    NoFault,
    /// `cuInit` fails with 803, for this reason.
    RefusesModule(String),
    /// `cuInit` fails with 804, on a card of this model.
    RefusesCard(String),
    Unknown(String),
}

pub fn judge(case: &Case, library: &DriverLibrary) -> Verdict {
    // The node's own library can differ from the module too, after an upgrade. That is the node's
    // fault.
    if !is_chosen(library) {
        return Verdict::NoFault;
    }
    let Some(module) = case.facts.devices.driver.as_deref().and_then(release) else {
        return Verdict::NoFault;
    };
    let own = library.version.as_deref().and_then(release);
    // A copy under another name shows its branch only as the newest in its note.
    let newest_listed = library.branches.iter().flatten().copied().max();
    let Some(branch) = own.map(|(branch, _)| branch).or(newest_listed) else {
        return Verdict::NoFault;
    };
    if own == Some(module) || (own.is_none() && branch == module.0) {
        return Verdict::NoFault;
    }
    if branch < module.0 || own.is_some_and(|own| own < module) {
        return Verdict::RefusesModule("it is older than the driver".to_owned());
    }
    match (
        over_older_module(library, branch, module.0),
        on_cards(case, branch),
    ) {
        (refusal @ Verdict::RefusesModule(_), _) | (_, refusal @ Verdict::RefusesCard(_)) => {
            refusal
        }
        (Verdict::NoFault, verdict) | (verdict, _) => verdict,
    }
}

fn is_chosen(library: &DriverLibrary) -> bool {
    let is_systems = SYSTEM_FOLDERS
        .iter()
        .any(|folder| Path::new(&library.path).starts_with(folder));
    library.path.contains("compat") || (!library.entries.is_empty() && !is_systems)
}

/// (575, 57) for 575.57.08. libcuda takes a module that differs only in the last number for its
/// own.
fn release(version: &str) -> Option<(u32, u32)> {
    match numbers(version)?[..] {
        [branch, release, ..] => Some((branch, release)),
        _ => None,
    }
}

fn over_older_module(library: &DriverLibrary, own_branch: u32, module_branch: u32) -> Verdict {
    let version = library.version.as_deref().unwrap_or_default();
    let Some(branches) = &library.branches else {
        return Verdict::Unknown("it does not say which drivers it accepts".to_owned());
    };
    if own_branch == module_branch {
        return match ACCEPTS_OWN_BRANCH
            .iter()
            .find(|(measured, _)| *measured == version)
        {
            Some((_, true)) => Verdict::NoFault,
            Some((_, false)) => {
                Verdict::RefusesModule(format!("of branch {own_branch} it accepts only {version}"))
            }
            None => Verdict::Unknown(
                "only some builds accept an older driver of their own branch".to_owned(),
            ),
        };
    }
    if branches.contains(&module_branch)
        || ACCEPTS_UNLISTED_BRANCH.contains(&(version, module_branch))
    {
        return Verdict::NoFault;
    }
    let listed: Vec<String> = branches.iter().map(u32::to_string).collect();
    Verdict::RefusesModule(format!("it accepts drivers {}", listed.join(", ")))
}

/// One GeForce among the cards that the mask selects fails `cuInit` for all of them.
fn on_cards(case: &Case, own_branch: u32) -> Verdict {
    let has_mask = case.facts.mask().is_some();
    let cards: Vec<&Card> = if has_mask {
        case.usable_cards()
    } else {
        case.facts.reachable_cards().unwrap_or_default()
    };
    let models: Option<Vec<&str>> = cards.iter().map(|card| card.model.as_deref()).collect();
    let Some(models @ [_, ..]) = models.as_deref() else {
        return Verdict::Unknown("the GPU's model was not read".to_owned());
    };
    let is_geforce = |model: &&str| model.contains("GeForce");
    let Some(geforce) = models.iter().copied().find(is_geforce) else {
        // NVIDIA does not offer forward compatibility for these either, but none was measured.
        return match models
            .iter()
            .find(|model| model.to_uppercase().contains("TITAN"))
        {
            Some(titan) => Verdict::Unknown(format!("it may refuse {titan}")),
            None => Verdict::NoFault,
        };
    };
    let is_selected = !has_mask || models.iter().all(is_geforce);
    if is_selected && own_branch <= LAST_TO_REFUSE_GEFORCE {
        Verdict::RefusesCard(geforce.to_owned())
    } else {
        Verdict::Unknown(format!("it may refuse {geforce}"))
    }
}
