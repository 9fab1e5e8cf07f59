use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`libcuda.so.1` resolves to a forward-compatibility build that does not work with this driver or \
this GPU.

**Cause.** A `cuda-compat` library lets a new CUDA run on certain older drivers, which it lists. \
On any other, and on a newer driver even of its own branch, `cuInit` fails with error 803. Some \
builds also refuse an older driver of their own branch, though they list it. On a GeForce card, \
`cuInit` fails with error 804.

**Evidence.** The file that the loader will pick, its version, and the drivers that it accepts \
or the card that it refuses.

**Cure.** Take its folder out of `LD_LIBRARY_PATH`, or, on a data-centre card, use a compat \
build of a newer branch that lists this driver. The repair drops the folder, if the node's own \
library will then do.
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
    "/software/library_path": "/cuda/compat",
    "/software/libcuda/found": {
        "path": "/cuda/compat/libcuda.so.1",
        "entries": ["/cuda/compat"],
        "stands_alone": true,
        "version": "535.183.01"
    }
}"#;
