use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::Admin,
    family: Family::Own,
    repairs: Repairs::Never,
    found_by: FoundBy::Outcome,
    confirm: None,
    explanation: EXPLANATION,
    example: None,
};

const EXPLANATION: &str = "\
The job held GPUs, and was not seen to use them.

**Cause.** None of its processes had a CUDA context when it was looked at, and nothing explains \
why. It may have been preparing its data, or waiting. A program that lives under a few seconds \
can go unseen, so this is only logged.

**Evidence.** For how long it was watched.

**Cure.** Do the work that needs no GPU in a job without one.
";

pub fn not_seen_within(watched: std::time::Duration) -> Finding {
    let seconds = watched.as_secs();
    Finding::new(
        Code::GpuUnused,
        format!("no GPU was seen in use during {seconds} s"),
    )
}
