use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Failure, symptom::Symptom},
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Own,
    repairs: Repairs::Never,
    found_by: FoundBy::Outcome,
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A job's last words were a GPU or MPI error, and none of its usual causes was confirmed.

**Cause.** The cause lies in something that cannot be seen from the node afterwards: a variable \
that the program set itself, another of the job's nodes, or the program's own code.

**Evidence.** The causes that were tested.

**Cure.** Run `gpu-preflight check --deep -- CMD` in the script, just before the command that \
fails.
";

const EXAMPLE: &str =
    r#"{"/output": "Test CUDA failure common.cu:941 'system not yet initialized'"}"#;

pub fn ruled_out(symptom: Symptom, failure: &Failure) -> Finding {
    // A program can set its own mask, and its files may not have been found.
    let has_software = failure
        .programs
        .iter()
        .any(|facts| facts.software.known().is_some());
    let was_tested = |code: &&Code| match code.rule().family {
        Family::Mask => false,
        Family::Software => has_software,
        _ => true,
    };
    let tested: Vec<&str> = symptom
        .causes()
        .iter()
        .filter(was_tested)
        .map(|code| code.name())
        .collect();
    let driver = failure.step.devices.driver.iter();
    Finding::new(
        Code::CauseUnknown,
        format!("{}, and nothing on this node shows why", symptom.meaning()),
    )
    .evidence((!tested.is_empty()).then(|| format!("no sign of {}", tested.join(", "))))
    .evidence(driver.map(|driver| format!("the node has driver {driver}")))
    .help("put `gpu-preflight check --deep -- CMD` in the script, before the command that fails")
}
