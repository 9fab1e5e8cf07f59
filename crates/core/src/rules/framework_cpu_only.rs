use crate::{
    checks::software::builds::cure_for_cpu_build,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::{
        finding::Finding,
        software::{Backend, Kind},
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A GPU step runs a CPU build of its framework, and nothing else in it uses the GPU.

**Cause.** conda picks the CPU build where it sees no driver, as on a login node, and plain `pip \
install jax` has no GPU support. A copy in `~/.local` can also hide the environment's own. The \
job runs without an error, many times slower, while its GPU stands idle.

**Evidence.** The copy that Python imports, and any that it hides.

**Cure.** Install a CUDA build; give conda `CONDA_OVERRIDE_CUDA=12` or the like. Remove a copy \
in `~/.local`, or set `PYTHONNOUSERSITE=1`. A job that is meant for the CPU should ask for no \
GPU, and such a step can give srun `--gres=none`.
";

const EXAMPLE: &str = r#"{
    "/software/builds": [
        {
            "kind": "torch",
            "version": "2.5.1",
            "path": "/env/torch",
            "usage": "named",
            "backend": "cpu",
            "cuda": null
        }
    ]
}"#;

/// The framework has said so itself, and its files do not say otherwise.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let kind = if inquiry.line.contains("Torch") {
        Kind::Torch
    } else {
        Kind::Program
    };
    let is_refuted = inquiry
        .build_of(kind)
        .is_some_and(|build| kind == Kind::Torch && build.backend == Backend::Cuda);
    // JAX says so whenever its plugin fails, for whatever reason.
    if inquiry.symptom != Symptom::CpuBuild || is_refuted || inquiry.line.contains("jaxlib") {
        return None;
    }
    Some(
        Finding::new(
            Code::FrameworkCpuOnly,
            format!("{} is a CPU build, so it cannot use a GPU", kind.name()),
        )
        .quoting("{}", &[inquiry.line])
        .help(cure_for_cpu_build(kind)),
    )
}
