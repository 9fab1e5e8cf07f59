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
The plugin's line in plugstack.conf has a mistake.

**Cause.** The line does not start with `optional` or `required`, its file is missing or \
damaged, an argument is wrong, or it is there twice. `required` is a note: with it, a plugin \
that fails to load stops every job.

**Evidence.** The line, and the nearest valid argument.

**Cure.** Keep one line: `optional`, the plugin's absolute path, and any arguments.
";
