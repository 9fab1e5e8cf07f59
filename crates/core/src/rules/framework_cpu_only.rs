use crate::code::{Audience, Code, Family, FoundBy, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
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
in `~/.local`, or set `PYTHONNOUSERSITE=1`. A step that is meant for the CPU can say so with \
`--gres=none`, or an empty `CUDA_VISIBLE_DEVICES`.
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
