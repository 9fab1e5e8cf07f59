use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Certain,
    audience: Audience::Admin,
    family: Family::Own,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(checks::node::unanswered),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A check could not be made or could not decide. The job ran unchanged.

**Cause.** A probe timed out or crashed, the checker or the config is broken, or the facts allow \
more than one reading: GPUs of another vendor, a gres.conf with counts only, or cards of \
different models in an order that only CUDA knows. gpu-preflight does not guess, so it logs this \
once for the job, and the verdict is `unknown` where it would have been `ok`.

**Evidence.** Which probe or file, and what was wrong with it.

**Cure.** Mend what the message names. If it describes the site as it is meant to be, set \
`severity = \"off\"` under `[findings.check-incomplete]`.
";

const EXAMPLE: &str = r#"{
    "/software/unknown_because": "reading the software of python timed out after 1800 ms"
}"#;
