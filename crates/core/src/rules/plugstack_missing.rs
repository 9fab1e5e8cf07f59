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
Slurm does not run the plugin.

**Cause.** Neither plugstack.conf nor a file that it includes names the plugin. It is a note if \
the line says `disabled`, or if a TaskProlog makes the checks instead.

**Evidence.** The plugstack.conf that Slurm reads, which `PlugStackConfig` can move.

**Cure.** Add the line on every node, login nodes too, and restart slurmd.
";
