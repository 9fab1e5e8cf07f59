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
This build of the plugin does not load on the installed Slurm, or on the one given to `audit \
--slurm`.

**Cause.** Slurm loads only a plugin that declares its own release. A build declares each \
release that it knows, or with `no-version-matching` only that of its headers.

**Evidence.** The releases that the installed file carries. Its code is not run.

**Cure.** Rebuild the plugin against the new Slurm's headers, and install both together. Keep \
the line `optional`, so that jobs run in the meantime.
";
