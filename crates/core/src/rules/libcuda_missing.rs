use crate::{
    checks,
    code::{Audience, Family, FoundBy, Grade, Repairs, Rule, Severity},
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::Checks(checks::software::all),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A CUDA program finds no `libcuda.so.1`, the driver's own library.

**Cause.** That library comes with the driver, and never with a toolkit or a wheel. The node has \
the kernel module, and the library is not installed or not in the loader's cache. CUDA then says \
that the driver is too old (error 35), or finds no device.

**Evidence.** The kernel driver's version.

**Cure.** An admin installs the driver's libraries on the node and runs `ldconfig`. Do not link \
a stub or a copy from another machine in its place.
";

const EXAMPLE: &str = r#"{
    "/software/builds": [
        {
            "kind": "torch",
            "version": "2.5.1",
            "path": "/env/torch",
            "usage": "named",
            "backend": "cuda",
            "cuda": [12, 4]
        }
    ],
    "/software/libcuda": "missing"
}"#;
