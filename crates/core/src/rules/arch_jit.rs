use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program has only PTX for this GPU, so the driver compiles it at first use.

**Cause.** The build is older than the GPU. It works, after a silence that can last many minutes \
for a large framework. The result is kept in `~/.nv/ComputeCache`, if it fits.

**Evidence.** The GPU's compute capability, and the code that the build carries.

**Cure.** Install a newer build. Failing that, set `CUDA_CACHE_MAXSIZE=4294967296`, so that the \
wait comes only once.
";

const EXAMPLE: &str = r#"{
    "/software/libcuda/found/path": "/usr/lib/libcuda.so.1",
    "/software/builds": [
        {
            "kind": "torch",
            "version": "2.5.1",
            "path": "/env/torch",
            "usage": "named",
            "backend": "cuda",
            "cuda": [12, 4],
            "code": [{ "number": 70, "ptx": true }]
        }
    ]
}"#;
