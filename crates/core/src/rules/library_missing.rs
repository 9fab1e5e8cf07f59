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
A library that the program needs does not resolve.

**Cause.** Each build wants exact sonames, such as `libcudnn.so.8`. A module of another version \
does not have them, a Jupyter kernel does not run the `activate.d` scripts that put them on the \
path, and some TensorFlow releases do not find their own `nvidia` wheels. TensorFlow then lists \
no GPU. It also complains of `libnvinfer`, which it does not need. A cuDNN for another CUDA has the \
right name, and needs that CUDA's libraries. Libraries other than CUDA's are reported once the \
program has died of them.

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

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let lost = inquiry
        .failure
        .lost_library
        .as_ref()
        .filter(|lost| !lost.is_on_node)?;
    match inquiry.symptom {
        Symptom::CudnnLibrary if lost.name.contains("libcublas") => Some(
            Finding::new(
                Code::LibraryMissing,
                "cuDNN is built for another major release of CUDA than the one that is loaded",
            )
            .quoting("it needs {}, which the loader does not find", &[&lost.name])
            .help("load or install the cuDNN that is built for the program's own CUDA"),
        ),
        Symptom::CudnnLibrary | Symptom::Library => Some(
            Finding::new(
                Code::LibraryMissing,
                "the program needs a library that the loader does not find on this node",
            )
            .quoting(
                "{} is not on its library path, nor among the node's own libraries",
                &[&lost.name],
            )
            .help(
                "load its module in the job's script, or add its folder to LD_LIBRARY_PATH there",
            ),
        ),
        _ => None,
    }
}
