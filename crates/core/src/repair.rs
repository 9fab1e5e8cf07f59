//! Tries each finding's repair on top of those before it, and keeps the ones that work.

use std::ffi::OsStr;

use wire::{option::Mode, text::printable};

use crate::{
    checks,
    code::Code,
    model::{
        environment::Environment,
        facts::Facts,
        finding::{Edit, Finding},
        software::LIBRARY_PATH,
    },
    policy::Policy,
};

/// Edits to an environment, at most one for each variable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repair {
    pub edits: Vec<Edit>,
}

impl Repair {
    fn followed_by(&self, later: &[Edit]) -> Self {
        let mut edits = self.edits.clone();
        edits.retain(|(name, _)| later.iter().all(|(other, _)| other != name));
        edits.extend_from_slice(later);
        Self { edits }
    }

    pub fn applied_to(&self, environment: &Environment) -> Environment {
        let mut environment = environment.clone();
        for (name, value) in &self.edits {
            environment.edit(name, value.as_ref().map(OsStr::new));
        }
        environment
    }

    /// For saved facts, which cannot be gathered again. `None` if it changes the library path to
    /// one under which the software was not read.
    pub fn replayed_on(&self, facts: &Facts) -> Option<Facts> {
        let mut facts = facts.clone();
        for (name, value) in &self.edits {
            if *name == LIBRARY_PATH {
                let retrial = facts
                    .retrials
                    .iter()
                    .find(|software| software.library_path == *value)?;
                facts.software = Some(retrial.clone()).into();
            }
            facts.around_mpi.inherited.retain(|other| other != name);
            match value {
                Some(value) => facts.variables.insert((*name).to_owned(), value.clone()),
                None => facts.variables.remove(*name),
            };
        }
        Some(facts)
    }
}

#[derive(Debug, Default)]
pub struct Decision {
    /// As the site rates them.
    pub findings: Vec<Finding>,
    /// The sum of the repairs that are applied.
    pub repair: Repair,
}

/// Runs the checks on `facts`, and tries the repairs. `examine` gives the facts as they would be
/// under a repair. Without `may_repair`, those that would work are only described.
pub fn decide(
    facts: &Facts,
    policy: &Policy,
    may_repair: bool,
    examine: impl FnMut(&Repair) -> Option<Facts>,
) -> Decision {
    if policy.mode >= Mode::Fix {
        return try_repairs(facts, policy, may_repair, examine);
    }
    // A lower mode goes the same way and applies nothing, so its record shows what `fix` would do.
    let Decision { mut findings, .. } =
        try_repairs(facts, &policy.raised_to(Mode::Fix), may_repair, examine);
    for finding in &mut findings {
        if finding.applied && !finding.was_repaired_by_srun() {
            (finding.applied, finding.would_repair) = (false, true);
        }
    }
    Decision {
        findings,
        repair: Repair::default(),
    }
}

fn try_repairs(
    facts: &Facts,
    policy: &Policy,
    may_repair: bool,
    mut examine: impl FnMut(&Repair) -> Option<Facts>,
) -> Decision {
    let mut current = State::of(facts.clone());
    let mut findings: Vec<Finding> = current
        .findings
        .iter()
        .filter_map(|finding| policy.rate(finding.clone()))
        .collect();
    let mut repair = Repair::default();

    // One repair can make another possible, so they are tried until none is added.
    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        for at in 0..findings.len() {
            let finding = &findings[at];
            // Its edits are those that suit the environment as it has been repaired so far.
            let Some(Finding { edits, .. }) = current.find(finding.code) else {
                continue;
            };
            if finding.applied || edits.is_empty() {
                continue;
            }
            let trial = repair.followed_by(edits);
            let Some(after) = examine(&trial).map(State::of) else {
                continue;
            };
            if after.find(finding.code).is_some() || after.is_worse_than(&current) {
                continue;
            }
            let description = describe(&current.facts, edits);
            if !may_repair || !policy.repairs(finding) {
                findings[at].describe_repair(description);
                continue;
            }
            for cleared in &mut findings {
                if !cleared.applied
                    && cleared.code != Code::CheckIncomplete
                    && after.find(cleared.code).is_none()
                {
                    cleared.applied = true;
                    cleared.edits = edits.clone();
                    cleared.describe_repair(&description);
                }
            }
            repair = trial;
            current = after;
            has_changed = true;
        }
    }
    Decision { findings, repair }
}

/// Decides on saved facts alone.
pub fn replay(facts: &Facts, policy: &Policy, may_repair: bool) -> Decision {
    decide(facts, policy, may_repair, |repair| {
        repair.replayed_on(facts)
    })
}

/// The launch under the repairs so far.
struct State {
    facts: Facts,
    findings: Vec<Finding>,
}

impl State {
    fn of(facts: Facts) -> Self {
        Self {
            findings: checks::run(&facts),
            facts,
        }
    }

    fn find(&self, code: Code) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.code == code)
    }

    /// A fault that has come back counts as new. So does a fact that is no longer known, since a
    /// finding may have gone only because of that.
    fn is_worse_than(&self, before: &Self) -> bool {
        let known_before = before.facts.unknowns();
        self.findings
            .iter()
            .any(|finding| before.find(finding.code).is_none())
            || self
                .facts
                .unknowns()
                .iter()
                .any(|cause| !known_before.contains(cause))
    }
}

fn describe(facts: &Facts, edits: &[Edit]) -> String {
    let shown = |value: Option<&str>| match value {
        Some(value) => format!("\"{}\"", printable(value, 200)),
        None => "unset".to_owned(),
    };
    let mut changes = Vec::new();
    for (name, value) in edits {
        changes.push(match facts.software.known() {
            Some(software) if *name == LIBRARY_PATH => describe_path(
                software.library_path.as_deref().unwrap_or_default(),
                value.as_deref().unwrap_or_default(),
            ),
            // Their values are not among the facts.
            _ if facts.around_mpi.inherited.iter().any(|it| it == name) => format!("no {name}"),
            _ => format!(
                "{name} from {} to {}",
                shown(facts.variable(name)),
                shown(value.as_deref())
            ),
        });
    }
    changes.join(", ")
}

/// Whole library paths are too long to compare by eye.
fn describe_path(old: &str, new: &str) -> String {
    let added: Vec<&str> = new
        .strip_suffix(old)
        .unwrap_or_default()
        .split_terminator(':')
        .collect();
    match added.as_slice() {
        [only] => format!("{LIBRARY_PATH} now starts with {only}"),
        [first, more @ ..] => format!(
            "{LIBRARY_PATH} now starts with {first} and {} more beside it",
            more.len()
        ),
        [] => {
            let kept: Vec<&str> = new.split(':').collect();
            let dropped: Vec<&str> = old
                .split(':')
                .filter(|entry| !kept.contains(entry))
                .collect();
            format!("{LIBRARY_PATH} no longer has {}", dropped.join(":"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        checks::testing::Node,
        model::{config::Config, fact::Fact, mask},
    };

    fn policy() -> Policy {
        Policy::new(Config::default(), None)
    }

    #[test]
    fn a_repair_that_the_launch_undoes_is_not_applied() {
        let facts = Node::confined(&[2]).mask("3").facts();
        let decision = decide(&facts, &policy(), true, |_| Some(facts.clone()));
        assert_eq!(
            (decision.repair, decision.findings[0].applied),
            (Repair::default(), false)
        );
    }

    #[test]
    fn a_repair_under_which_less_is_known_is_not_applied() {
        let facts = Facts {
            cuda: Fact::unknown("it hung"),
            ..Node::confined(&[2]).mask("3").facts()
        };
        let blind = |repair: &Repair| {
            Some(Facts {
                software: Fact::unknown("it hung too"),
                ..repair.replayed_on(&facts)?
            })
        };
        assert_eq!(
            decide(&facts, &policy(), true, blind).repair,
            Repair::default()
        );
        assert_eq!(
            replay(&facts, &policy(), true).repair.edits,
            [(mask::VARIABLE, Some("0".to_owned()))]
        );
    }

    #[test]
    fn a_later_repair_builds_on_an_earlier_one() {
        let facts = Node::unconfined(&[2])
            .mask("7")
            .variable(mask::ORDER, "")
            .facts();
        let decision = replay(&facts, &policy(), true);
        let expected = [
            (mask::VARIABLE, Some("2".to_owned())),
            (mask::ORDER, Some(mask::PCI_ORDER.to_owned())),
        ];
        assert_eq!(decision.repair.edits, expected);
        assert_eq!(
            decision
                .findings
                .iter()
                .filter(|finding| finding.applied)
                .count(),
            2
        );
    }
}
