//! Whether the program's software can use the GPUs that it has.

mod architecture;
pub(crate) mod builds;
mod compat;
mod driver;
mod libraries;
#[cfg(test)]
mod tests;

use super::ownership::Ownership;
use crate::{
    code::{Code, Grade, Severity},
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

    /// Each with its faults.
    fn cuda_builds(&self) -> Vec<(&'a Build, Vec<Finding>)> {
        let checks = [
            builds::too_old,
            architecture::code,
            libraries::missing,
            libraries::shadowed,
        ];
        let faults = |build| {
            checks
                .iter()
                .filter_map(|check| check(self, build))
                .collect()
        };
        let for_cuda = self
            .software
            .in_use()
            .filter(|build| build.backend == Backend::Cuda);
        for_cuda.map(|build| (build, faults(build))).collect()
    }

    /// The job runs this program alone, and it has one way to the GPU that it asked for.
    fn is_meant_for_gpu(&self) -> bool {
        let is_one_stage = self
            .facts
            .task
            .as_ref()
            .is_some_and(|task| task.is_one_stage);
        let for_gpu = |build: &&Build| build.backend != Backend::Cpu;
        !is_one_stage && self.software.builds.iter().filter(for_gpu).count() <= 1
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
    let judged = case.cuda_builds();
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
        // Another framework does the work, and a repair would have this one take the GPU's memory.
        let only_helps = one_works && !works(&found) && !software.listing;
        for mut finding in found {
            if only_helps && finding.code != Code::LibraryShadowed {
                finding.grade = Grade::Suspected;
                if build.kind.is_often_a_helper() {
                    finding.edits.clear();
                }
            }
            if finding.code == Code::CheckIncomplete
                || !findings.iter().any(|other| other.code == finding.code)
            {
                findings.push(finding);
            }
        }
    }
    if case.is_meant_for_gpu() {
        for finding in &mut findings {
            if finding.grade == Grade::Suspected && finding.code.rule().severity == Severity::Error
            {
                finding.grade = Grade::Certain;
            }
        }
    }
    findings
}

fn works(findings: &[Finding]) -> bool {
    findings
        .iter()
        .all(|finding| matches!(finding.code, Code::CheckIncomplete | Code::ArchJit))
}

/// Whether the program uses a build for CUDA that nothing keeps from the GPU.
pub fn has_sound_build(facts: &Facts) -> bool {
    let Some(software) = facts.software.known().filter(|_| facts.has_gpu_to_use()) else {
        return false;
    };
    let ownership = super::ownership::of(facts);
    let case = Case {
        facts,
        software,
        ownership: &ownership,
    };
    let has_driver = works(driver::library(&case).as_slice());
    has_driver && !software.listing && case.cuda_builds().iter().any(|(_, faults)| works(faults))
}

/// Which copy of a build was read.
fn whereabouts(build: &Build) -> String {
    build.hides.as_ref().map_or(build.path.clone(), |other| {
        format!("{}, which hides {other}", build.path)
    })
}
