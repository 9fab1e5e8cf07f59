//! Whether the program's software can use the GPUs that it has.

mod architecture;
mod builds;
mod compat;
mod driver;
mod libraries;
#[cfg(test)]
mod tests;

use super::ownership::Ownership;
use crate::{
    code::Code,
    model::{
        devices::Card,
        facts::Facts,
        finding::Finding,
        software::{Backend, Build, Software},
    },
};

/// What the checks of this family share.
struct Case<'a> {
    facts: &'a Facts,
    software: &'a Software,
    ownership: &'a Ownership,
}

impl<'a> Case<'a> {
    /// The cards that the program may choose among. Empty if they were not read.
    fn usable_cards(&self) -> Vec<&'a Card> {
        let mut cards = self.facts.reachable_cards().unwrap_or_default();
        if let Ownership::Own { step, .. } = self.ownership {
            cards.retain(|card| step.contains(&card.minor));
        }
        cards
    }
}

/// At most one finding for each code, but for `check-incomplete`.
pub fn all(facts: &Facts, ownership: &Ownership) -> Vec<Finding> {
    let Some(software) = facts.software.known().filter(|_| facts.has_gpu_to_use()) else {
        return Vec::new();
    };
    let case = Case {
        facts,
        software,
        ownership,
    };
    let of_build = |build: &Build| -> Vec<Finding> {
        let found = [
            builds::too_old,
            architecture::code,
            libraries::missing,
            libraries::shadowed,
        ];
        found
            .iter()
            .filter_map(|check| check(&case, build))
            .collect()
    };
    let for_cuda = software
        .in_use()
        .filter(|build| build.backend == Backend::Cuda);
    let judged: Vec<(&Build, Vec<Finding>)> =
        for_cuda.map(|build| (build, of_build(build))).collect();
    let works = |findings: &[Finding]| {
        findings
            .iter()
            .all(|finding| finding.code == Code::CheckIncomplete)
    };
    let one_works = judged.iter().any(|(_, findings)| works(findings));

    let mut findings = Vec::new();
    if let Some(finding) = driver::library(&case) {
        // A program that is not known to use CUDA may never open the library.
        let provisional = finding.provisional || software.in_use().next().is_none();
        findings.push(Finding {
            provisional,
            ..finding
        });
    }
    findings.extend(builds::cpu_only(&case));
    for (build, found) in judged {
        let only_helps =
            one_works && !works(&found) && build.kind.is_often_a_helper() && !software.listing;
        for finding in found.into_iter().filter(|_| !only_helps) {
            if finding.code == Code::CheckIncomplete
                || !findings.iter().any(|other| other.code == finding.code)
            {
                findings.push(finding);
            }
        }
    }
    findings
}

/// Which copy of a build was read.
fn whereabouts(build: &Build) -> String {
    build.hides.as_ref().map_or(build.path.clone(), |other| {
        format!("{}, which hides {other}", build.path)
    })
}
