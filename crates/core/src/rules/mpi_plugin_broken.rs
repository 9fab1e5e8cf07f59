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
One of Slurm's MPI plugins does not load.

**Cause.** `srun --mpi=list` shows the files that are installed, and does not load them. The \
pmix plugin also needs the PMIx library that it was built with. It is an error if `MpiDefault` \
names the plugin, since every plain srun then fails, and otherwise a warning.

**Evidence.** What srun says when it loads the plugin.

**Cure.** Install what the plugin needs, or set `MpiDefault` to one that loads.
";
