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
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: Some(confirm),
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

/// The code at fault may be in any library or extension that the program loads.
fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.facts();
    if inquiry.symptom != Symptom::NoKernel || !facts.holds_nvidia_gpu() {
        return None;
    }
    let cards = facts.reachable_cards()?;
    let (major, minor) = cards.first()?.capability?;
    if cards
        .iter()
        .any(|card| card.capability != Some((major, minor)))
    {
        return None;
    }
    let model = cards[0].model.as_deref().unwrap_or("this GPU");
    Some(
        Finding::new(
            Code::ArchUnsupported,
            format!("the program, or an extension that it loads, has no code for {model}"),
        )
        .evidence([format!("that card has compute capability {major}.{minor}")])
        .help(format!(
            "use a build that has sm_{major}{minor}, or ask for another type of GPU"
        )),
    )
}
