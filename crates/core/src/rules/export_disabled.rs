use wire::step::StepId;

use crate::{
    checks::ownership::Ownership,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::{environment::EXPORT, facts::Facts, finding::Finding},
};

pub const RULE: Rule = Rule {
    severity: Severity::Note,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::OptIn,
    found_by: FoundBy::Check(check),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The job was submitted with `--export=NONE`, and each srun inside it will do the same.

**Cause.** sbatch hands the choice on in `SLURM_EXPORT_ENV`. Modules that the script loads and \
environments that it activates are then gone from the tasks that its sruns start.

**Evidence.** The value of `SLURM_EXPORT_ENV`.

**Cure.** Put `export SLURM_EXPORT_ENV=ALL` at the top of the script, or use `srun \
--export=ALL`. With `repair = true` under `[findings.export-disabled]`, a site does the first \
for every job.
";

const EXAMPLE: &str = r#"{"/task/step": "batch", "/variables/SLURM_EXPORT_ENV": "NONE"}"#;

fn check(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let value = facts.variable(EXPORT).filter(|value| {
        ["NONE", "NIL"]
            .iter()
            .any(|none| value.eq_ignore_ascii_case(none))
    })?;
    (facts.task.as_ref()?.step == StepId::Batch).then(|| {
        Finding::new(
            Code::ExportDisabled,
            format!("{EXPORT}={value} will strip loaded modules from this script's sruns"),
        )
        .help(format!(
            "put `export {EXPORT}=ALL` at the top of the script"
        ))
        .repaired_by([(EXPORT, Some("ALL".to_owned()))])
    })
}
