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
`libcuda.so.1` resolves to the toolkit's stub, which is meant only for linking.

**Cause.** A `stubs` folder holds a `libcuda.so.1` link and comes before the driver's library, \
most often through `LD_LIBRARY_PATH`. Every CUDA call then fails with error 34. A `stubs` folder \
that has only `libcuda.so` is harmless.

**Evidence.** The file that the loader will pick.

**Cure.** Take the folder out of `LD_LIBRARY_PATH`; a linker needs it only in `LIBRARY_PATH`. \
The repair does that, if a good library lies behind it and the folder holds nothing else that \
the program may need.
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
    "/software/library_path": "/cuda/stubs",
    "/software/libcuda/found": {
        "path": "/cuda/stubs/libcuda.so.1",
        "entries": ["/cuda/stubs"],
        "stands_alone": true,
        "is_stub": true
    }
}"#;
