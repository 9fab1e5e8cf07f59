use crate::code::{Audience, Code, Family, FoundBy, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program is built for a newer major release of CUDA than the driver runs.

**Cause.** CUDA 11 needs driver 450 (450.80.02 from 11.1 on), CUDA 12 needs 525 and CUDA 13 \
needs 580. `pip install` takes the newest build, whatever the cluster has. The framework then \
finds no GPU, or lists one and fails later. A compiled program fails its first CUDA call with \
error 35. Within a major release, a newer build runs on an older driver.

**Evidence.** The build, its CUDA release, and the newest that the driver came with.

**Cure.** Install a build for an older CUDA, such as a `cu126` wheel of torch, compile with an \
older toolkit, or ask for a node with a newer driver.
";

const EXAMPLE: &str = r#"{
    "/software/libcuda/found/path": "/usr/lib/libcuda.so.1",
    "/software/builds": [
        {
            "kind": "torch",
            "version": "2.11.0",
            "path": "/env/torch",
            "usage": "named",
            "backend": "cuda",
            "cuda": [13, 0]
        }
    ]
}"#;
