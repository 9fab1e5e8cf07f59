use crate::code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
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
pyxis comes before the plugin in plugstack.conf.

**Cause.** Slurm calls plugins in the order of their lines, and takes included files in the \
order of their names. pyxis moves a task into its container, where the checker is not installed.

**Evidence.** Both lines.

**Cure.** Put the plugin's line before pyxis's, or before the `include` that leads to it.
";
