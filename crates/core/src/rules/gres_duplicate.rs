use crate::code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::Admin,
    family: Family::Own,
    repairs: Repairs::Never,
    found_by: FoundBy::Audit,
    confirm: None,
    explanation: EXPLANATION,
    example: None,
};

const EXPLANATION: &str = "\
gres.conf lists one GPU twice for this node.

**Cause.** Two ranges overlap, a line for all nodes repeats the node's own, or a link leads to a \
device that is already listed. The list then counts more GPUs than there are.

**Evidence.** The device, and the line that lists it first.

**Cure.** List each GPU once.
";
