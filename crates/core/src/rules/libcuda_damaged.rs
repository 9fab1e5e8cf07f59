use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::Inquiry,
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Suspected,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The driver's library is there, and is empty or cut short.

**Cause.** A container or node image has a placeholder where the driver's files were to be \
mounted, or a disk filled up as they were installed. The loader stops at such a file, and looks \
no further.

**Evidence.** The file and its size.

**Cure.** Run on another node with `--exclude`, and have an admin install or mount the driver's \
libraries again. If the file is in a folder of your own, take that out of `LD_LIBRARY_PATH`.
";

const EXAMPLE: &str = r#"{
    "/software/builds": [{"path": "./train", "usage": "named", "backend": "cuda"}],
    "/software/libcuda/damaged": {"path": "/usr/lib/libcuda.so.1", "bytes": 0}
}"#;

/// For a program whose files were not read, and for the driver's other libraries.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let (file, bytes) = inquiry.failure.damaged_library.as_ref()?;
    if !file.contains("libcuda.") && !file.contains("libnvidia-") {
        return None;
    }
    Some(
        Finding::new(Code::LibcudaDamaged, "one of the driver's libraries is damaged, so CUDA cannot load")
            .quoting(&format!("{{}} has {bytes} bytes, and is not an ELF file"), &[file])
            .help("run on another node with --exclude, and ask an admin to install this node's driver again"),
    )
}
