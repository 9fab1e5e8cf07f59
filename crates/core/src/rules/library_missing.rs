use crate::code::{Audience, Code, Family, FoundBy, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A CUDA library that the program needs does not resolve.

**Cause.** Each build wants exact sonames, such as `libcudnn.so.8`. A module of another version \
does not have them, a Jupyter kernel does not run the `activate.d` scripts that put them on the \
path, and some TensorFlow releases do not find their own `nvidia` wheels. TensorFlow then lists \
no GPU. It also complains of `libnvinfer`, which it does not need.

**Evidence.** The sonames, any copy or other version nearby, and what activation would have set.

**Cure.** Load or install exactly those versions, and never link one version under another's \
name. Where the environment's own wheels have them, the repair puts their folders on \
`LD_LIBRARY_PATH`.
";

const EXAMPLE: &str = r#"{
    "/software/builds": [
        {
            "kind": "torch",
            "version": "2.5.1",
            "path": "/env/torch",
            "usage": "named",
            "backend": "cuda",
            "cuda": [12, 4],
            "missing": [{"soname": "libcudnn.so.9"}]
        }
    ]
}"#;
