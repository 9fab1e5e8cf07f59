use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: Some(confirm),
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

/// Only the stub says that it is one.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.facts();
    if inquiry.symptom != Symptom::Stub
        || inquiry.failure.uses_container
        || !facts.holds_nvidia_gpu()
    {
        return None;
    }
    let driver = facts.devices.driver.as_ref()?;
    Some(
        Finding::new(Code::LibcudaStub, "the program got the stub of libcuda that is meant only for linking")
            .evidence([format!("the node has the real driver, {driver}")])
            .help("take the folder named stubs out of LD_LIBRARY_PATH, or put `gpu-preflight run --` before the program"),
    )
}
