//! What to do about findings, given the site's config, the mode and the job's option.
#![forbid(unsafe_code)]

use wire::{
    code::{Family, Severity},
    option::{JobOption, Mode},
    step::{Origin, Step, StepId},
};

use crate::{
    checks,
    model::{
        config::Config,
        facts::Facts,
        finding::{Edit, Finding},
        software::LIBRARY_PATH,
    },
};

pub struct Policy {
    pub config: Config,
    pub mode: Mode,
    /// As much of the job's option as the site allows.
    pub option: JobOption,
    /// The command is about to run, with nothing in between that could change its software.
    is_last_look: bool,
    /// The process may be in a job whose GPUs are not known, so no repair is known to be safe.
    is_step_unknown: bool,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub findings: Vec<Finding>,
    /// Those of the applied repairs.
    pub edits: Vec<Edit>,
    /// A repair that cannot be judged until the software has been read under it.
    pub untried: Option<Edit>,
}

impl Policy {
    /// The mode is the config's, the partition's, plugstack.conf's or the job's: the last that is given.
    pub fn new(config: Config, step: Option<&Step>) -> Self {
        let of_partition = step.and_then(|step| mode_of_partition(&config, step));
        let site_mode = step.and_then(|step| step.site_mode).or(of_partition).unwrap_or(config.mode);
        let mut option = step.and_then(|step| step.option.clone()).unwrap_or_default();
        let mode = if config.allow_job_override {
            let least = match option {
                JobOption { bare: true, .. } => Mode::Fix,
                JobOption { verbose: true, .. } | JobOption { deep: true, .. } => Mode::Warn,
                _ => Mode::Off,
            };
            option.mode.unwrap_or(site_mode.max(least))
        } else {
            option.ignore.clear();
            site_mode
        };
        let is_step_unknown = step.is_some_and(|step| step.origin == Origin::Unknown);
        Self { config, mode, option, is_last_look: false, is_step_unknown }
    }

    /// For `run`, where the user has asked for `mode`. The job's option has had its report at the task's start.
    pub fn for_run(self, mode: Mode) -> Self {
        let option = JobOption { ignore: self.option.ignore, ..JobOption::default() };
        Self { mode, option, is_last_look: true, ..self }
    }

    /// The job asked to see the whole report.
    pub fn reports(&self) -> bool {
        self.option.bare || self.option.verbose
    }

    /// The finding with the site's severity, or `None` if it is switched off.
    pub fn rate(&self, finding: Finding) -> Option<Finding> {
        let severity = self.config.severity(finding.code);
        (severity != Severity::Off && !self.option.ignore.contains(&finding.code))
            .then_some(Finding { severity, ..finding })
    }

    /// Runs the checks. A repair counts only if, checked again, it clears its finding and brings no other.
    pub fn decide(&self, facts: &Facts, may_repair: bool) -> Decision {
        let may_repair = may_repair && !self.is_step_unknown;
        let found = checks::run(facts);
        let mut decision = Decision::default();
        // Two repairs of the library path must add up, so the second starts from the first one's outcome.
        let mut mended: Option<Facts> = None;
        for mut finding in found.iter().cloned().filter_map(|finding| self.rate(finding)) {
            if finding.was_repaired_by_srun() {
                decision.findings.push(finding);
                continue;
            }
            let may_repair = may_repair && (!finding.needs_opt_in || self.config.opts_into(finding.code));
            let moves_libraries = library_path(&finding.edits).is_some();
            let before = mended.as_ref().filter(|_| moves_libraries);
            if let Some(again) =
                before.and_then(|facts| checks::run(facts).into_iter().find(|it| it.code == finding.code))
            {
                finding.edits = again.edits;
            }
            let before = before.unwrap_or(facts);
            let after = (!finding.edits.is_empty()).then(|| edited(before, &finding.edits));
            let after = after.and_then(|after| after.map_err(|path| _ = decision.untried.get_or_insert(path)).ok());
            let is_old = |after: &Finding| after.code != finding.code && found.iter().any(|old| old.code == after.code);
            let works = after.as_ref().is_some_and(|after| checks::run(after).iter().all(is_old));
            let applied = works && may_repair && self.mode >= Mode::Fix && self.config.repairs(finding.code);
            let repair = works.then(|| describe(before, &finding.edits));
            if applied {
                decision.edits.extend(finding.edits.iter().cloned());
                mended = if moves_libraries { after } else { mended };
            }
            decision.findings.push(Finding { applied, ..finding.described_repair(repair) });
        }
        decision
    }

    /// Whether `finding` keeps the program from starting. A batch script can still replace all its software.
    pub fn stops(&self, finding: &Finding, step: StepId) -> bool {
        let may_change = !self.is_last_look && step == StepId::Batch && finding.code.entry().family == Family::Software;
        self.mode == Mode::Strict && finding.stands_as(Severity::Error) && !finding.provisional && !may_change
    }
}

fn mode_of_partition(config: &Config, step: &Step) -> Option<Mode> {
    match &step.partition {
        Some(name) => config.partitions.get(name)?.mode,
        None if step.job == 0 => None,
        None => Some(mildest_mode(config)),
    }
}

/// The mode for a job whose partition is not known: it does nothing to the job that its own partition's would not.
pub fn mildest_mode(config: &Config) -> Mode {
    config.partitions.values().filter_map(|partition| partition.mode).fold(config.mode, Mode::min)
}

fn library_path(edits: &[Edit]) -> Option<&Edit> {
    edits.iter().find(|(name, _)| *name == LIBRARY_PATH)
}

/// An error is the edit of the library path under which the software has yet to be read.
fn edited(facts: &Facts, edits: &[Edit]) -> Result<Facts, Edit> {
    let mut facts = facts.clone();
    for (name, value) in edits {
        match value {
            Some(value) => facts.variables.insert((*name).to_owned(), value.clone()),
            None => facts.variables.remove(*name),
        };
    }
    if let Some(edit) = library_path(edits) {
        let retrial = facts.retrials.iter().find(|software| software.library_path == edit.1);
        facts.software = Some(retrial.ok_or_else(|| edit.clone())?.clone());
    }
    Ok(facts)
}

fn describe(facts: &Facts, edits: &[Edit]) -> String {
    let shown = |value: Option<&str>| {
        value.map_or("unset".to_owned(), |value| format!("\"{}\"", wire::text::printable(value, 200)))
    };
    let change = |(name, value): &Edit| match facts.software.as_ref().filter(|_| *name == LIBRARY_PATH) {
        Some(software) => describe_path(software.library_path.as_deref(), value.as_deref()),
        None => format!("{name} from {} to {}", shown(facts.variable(name)), shown(value.as_deref())),
    };
    edits.iter().map(change).collect::<Vec<_>>().join(", ")
}

/// Whole library paths are too long to compare by eye.
fn describe_path(old: Option<&str>, new: Option<&str>) -> String {
    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    match new.strip_suffix(old).map(|added| added.split_terminator(':').collect::<Vec<_>>()).as_deref() {
        Some([only]) => format!("{LIBRARY_PATH} now starts with {only}"),
        Some([first, more @ ..]) => format!("{LIBRARY_PATH} now starts with {first} and {} more beside it", more.len()),
        _ => {
            let dropped: Vec<&str> =
                old.split(':').filter(|entry| !new.split(':').any(|kept| kept == *entry)).collect();
            format!("{LIBRARY_PATH} no longer has {}", dropped.join(":"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::Node;

    fn policy(config: &str, site_mode: Option<Mode>, option: Option<&str>) -> Policy {
        let option = option.map(|list| list.parse().unwrap());
        let step = Step { partition: Some("debug".into()), site_mode, option, ..Step::default() };
        Policy::new(Config::parse(config).unwrap(), Some(&step))
    }

    #[test]
    fn the_job_beats_plugstack_which_beats_the_partition_which_beats_the_config() {
        let config = "mode = 'log'\n[partitions.debug]\nmode = 'strict'";
        assert_eq!(policy("mode = 'log'", None, None).mode, Mode::Log);
        assert_eq!(policy(config, None, None).mode, Mode::Strict);
        assert_eq!(policy(config, Some(Mode::Warn), None).mode, Mode::Warn);
        assert_eq!(policy(config, Some(Mode::Warn), Some("off")).mode, Mode::Off);
    }

    #[test]
    fn a_job_of_an_unknown_partition_gets_the_mildest_mode() {
        let config = Config::parse("mode = 'strict'\npartitions.a.mode = 'warn'\npartitions.b.mode = 'fix'").unwrap();
        assert_eq!(Policy::new(config.clone(), Some(&Step { job: 7, ..Step::default() })).mode, Mode::Warn);
        assert_eq!(Policy::new(config, Some(&Step::default())).mode, Mode::Strict);
    }

    #[test]
    fn a_bare_option_means_at_least_fix() {
        assert_eq!(policy("mode = 'off'", None, Some("")).mode, Mode::Fix);
        assert_eq!(policy("mode = 'strict'", None, Some("")).mode, Mode::Strict);
    }

    #[test]
    fn a_site_can_refuse_overrides() {
        let policy = policy("mode = 'strict'\nallow_job_override = false", None, Some("off,ignore=mask-mismatch"));
        assert_eq!((policy.mode, policy.option.ignore), (Mode::Strict, Vec::new()));
    }

    #[test]
    fn only_fix_and_strict_repair_and_only_what_the_site_allows() {
        let facts = Node::confined(&[2]).mask("3").facts();
        let edits = |config: &str| policy(config, None, None).decide(&facts, true).edits;
        assert_eq!(edits(""), [("CUDA_VISIBLE_DEVICES", Some("0".to_owned()))]);
        assert_eq!(edits("mode = 'warn'"), []);
        assert_eq!(edits("findings.mask-mismatch.repair = false"), []);
        assert_eq!(edits("findings.mask-mismatch.severity = 'off'"), []);
    }

    #[test]
    fn strict_stops_for_a_standing_error_but_never_for_the_unknown() {
        let strict = policy("mode = 'strict'\nfindings.check-incomplete.severity = 'error'", None, None);
        let stops = |facts: Facts, may_repair: bool| {
            let findings = strict.decide(&facts, may_repair).findings;
            assert_eq!(findings.len(), 1);
            strict.stops(&findings[0], StepId::Srun(0))
        };
        assert!(stops(Node::confined(&[2]).mask("3").facts(), false));
        assert!(!stops(Node::confined(&[2]).mask("3").facts(), true));
        assert!(!stops(Node::confined(&[2]).mask("3").with_task_prolog().facts(), false));
        assert!(!stops(Facts { gaps: vec!["timed out".into()], ..Facts::default() }, false));
    }
}
