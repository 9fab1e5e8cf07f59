//! Decides which of a task's packets become records. Whatever a task sends is taken as hostile.
#![forbid(unsafe_code)]

use std::collections::HashSet;

use wire::{
    claims::Claims,
    code::{Code, Family},
};

use crate::{
    model::{finding::Finding, record::Report},
    policy::Policy,
};

/// Of different causes of `check-incomplete`, in one step.
const MOST_UNKNOWNS: usize = 4;

pub struct Sieve<'a> {
    policy: &'a Policy,
    in_job: Claims,
    in_step: HashSet<String>,
    unknowns: usize,
}

impl<'a> Sieve<'a> {
    pub fn new(policy: &'a Policy, in_job: Claims) -> Self {
        Self { policy, in_job, in_step: HashSet::new(), unknowns: 0 }
    }

    /// The report in `packet`, cleaned and rated by the site's config, if it is a GPU job's first or says something new.
    pub fn admit(&mut self, packet: &[u8]) -> Option<Report> {
        let mut report = serde_json::from_slice::<Report>(packet).ok()?.cleaned();
        report.findings = report.findings.into_iter().filter_map(|finding| self.policy.rate(finding)).collect();
        let news = report.findings.iter().filter(|finding| finding.matters() && self.is_new(finding)).count();
        let is_first = !report.gpus.is_empty() && self.in_job.claim("record");
        (news > 0 || is_first).then_some(report)
    }

    /// A fault of the step is logged once a step. The rest is the same for every step, and is logged once a job.
    fn is_new(&mut self, finding: &Finding) -> bool {
        if finding.concerns_user() && finding.code.entry().family != Family::Node {
            self.in_step.insert(finding.key())
        } else if finding.code == Code::CheckIncomplete {
            // Some room in the job's table, and never all of it.
            let cause =
                finding.message.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            let is_new = self.unknowns < MOST_UNKNOWNS && self.in_job.claim(&format!("unknown {}", cause % 127));
            self.unknowns += usize::from(is_new);
            is_new
        } else {
            self.in_job.claim(&format!("record {}", finding.key()))
        }
    }

    /// The codes in `report` that this node has not yet written for the job.
    pub fn to_annotate(&self, report: &Report) -> Vec<Code> {
        let codes = report.findings.iter().filter(|finding| finding.concerns_user()).map(|finding| finding.code);
        codes.filter(|code| self.in_job.claim(&format!("annotate {code}"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use wire::code::Severity;

    use super::*;
    use crate::model::config::Config;

    fn packet(code: &str, message: &str) -> Vec<u8> {
        format!(r#"{{"gpus":[{{}}],"findings":[{{"code":"{code}","severity":"note","message":"{message}"}}]}}"#).into()
    }

    #[test]
    fn the_users_findings_repeat_in_each_step_and_the_rest_do_not() {
        let (policy, job) = (Policy::new(Config::default(), None), Claims::anonymous().unwrap());
        let packets = [
            br#"{"gpus":[{}]}"#.to_vec(),
            packet("gpu-denied", ""),
            packet("mask-order", ""),
            packet("check-incomplete", ""),
        ];
        let admitted = |sieve: &mut Sieve| packets.each_ref().map(|packet| sieve.admit(packet).is_some());
        let mut first = Sieve::new(&policy, job);
        assert_eq!(admitted(&mut first), [true; 4]);
        assert_eq!(admitted(&mut first), [false; 4]);
        assert_eq!(admitted(&mut Sieve::new(&policy, job)), [false, true, false, false]);
    }

    #[test]
    fn a_task_chooses_neither_codes_nor_severity_nor_how_much_is_logged() {
        let policy = Policy::new(Config::default(), None);
        let mut sieve = Sieve::new(&policy, Claims::anonymous().unwrap());
        assert!(sieve.admit(&packet("made-up", "")).is_none() && sieve.admit(b"\xff").is_none());
        let finding = &sieve.admit(&packet("gpu-denied", r"a\nb")).unwrap().findings[0];
        assert_eq!((finding.severity, finding.message.as_str()), (Severity::Error, r"a\nb"));
        let flood = (0..1000).filter_map(|number| sieve.admit(&packet("check-incomplete", &number.to_string())));
        assert_eq!(flood.count(), MOST_UNKNOWNS);
    }
}
