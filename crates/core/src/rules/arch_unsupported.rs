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
The program carries no code that this GPU can run.

**Cause.** A build holds machine code for certain compute capabilities, and perhaps PTX that the \
driver can compile for newer ones. If it has neither, the first kernel fails with \"no kernel \
image is available\" (209). CUDA 13 dropped every GPU before compute capability 7.5, such as the \
V100. If its PTX comes from a newer CUDA than the driver's, even by a minor release, the first \
kernel fails with \"the provided PTX was compiled with an unsupported toolchain\" (222).

**Evidence.** The GPU's compute capability, and the code that the build carries.

**Cure.** Install or compile a build for this GPU, or ask for another type, as with \
`--gres=gpu:a100:1`. For PTX that is too new, a node with a newer driver also does.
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
            "code": [{ "number": 90, "ptx": false }]
        }
    ]
}"#;
