use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, Misfit, symptom::Symptom},
    model::finding::Finding,
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::Outcome,
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The program was built or precompiled for a machine unlike this node.

**Cause.** `-march=native` and Julia's precompilation suit the machine that they run on, most \
often a login node. Here they meet an older processor, another C library, or a GPU driver that \
was not there.

**Evidence.** The file, and what it needs that this node lacks.

**Cure.** Build or precompile it in a job on such a node, or choose nodes like the one that \
built it with `--constraint`.
";

const EXAMPLE: &str = r#"{
    "/output": "slurm_script: line 4: 812 Illegal instruction     (core dumped) ./solver",
    "/failure/misfit/instructions": {"file": "./solver", "extension": "avx512f"}
}"#;

const REBUILD: &str =
    "build it in a job on this kind of node, or choose other nodes with --constraint";

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let finding = |message| Finding::new(Code::BuiltElsewhere, message).help(REBUILD);
    if inquiry.symptom == Symptom::Precompiled {
        return precompiled(inquiry);
    }
    Some(match (inquiry.symptom, inquiry.failure.misfit.as_ref()?) {
        (Symptom::IllegalInstruction, Misfit::Instructions { file, extension }) => {
            finding("the program was built for another processor than this node's")
                .quoting(&format!("{{}} has {extension} instructions"), &[file])
                .evidence([format!("this processor lacks {extension}")])
        }
        (Symptom::ExecFormat, Misfit::Architecture { file }) => finding("the program was built for another kind of processor")
            .quoting(&format!("{{}} is not for {}", std::env::consts::ARCH), &[file]),
        (Symptom::SymbolVersion, Misfit::SymbolVersion { library, version }) => {
            finding("the program was built against a newer library than it gets on this node")
                .quoting("{} lacks {}", &[library, version])
                .help("load the module of the compiler that built it, or build it in a job on this kind of node")
        }
        _ => return None,
    })
}

fn precompiled(inquiry: &Inquiry) -> Option<Finding> {
    let facts = inquiry.facts();
    if !inquiry.line.contains("CUDA") && !inquiry.line.contains("NVIDIA") {
        let from = inquiry.failure.slurm_variables.get("SLURM_SUBMIT_HOST");
        let is_elsewhere = from != inquiry.failure.slurm_variables.get("SLURMD_NODENAME");
        return is_elsewhere.then(|| {
            Finding::new(
                Code::BuiltElsewhere,
                "Julia's precompiled code is for another processor than this node's",
            )
            .quoting("{}", &[inquiry.line])
            .help("run `export JULIA_CPU_TARGET=generic`, and precompile again")
        });
    }
    let driver = facts
        .devices
        .driver
        .as_ref()
        .filter(|_| facts.holds_nvidia_gpu())?;
    Some(
        Finding::new(Code::BuiltElsewhere, "CUDA.jl was precompiled on a machine without a GPU driver, and so has no CUDA runtime")
            .evidence([format!("this node has driver {driver}")])
            .help("call `CUDA.set_runtime_version!` with this driver's CUDA release, or precompile in a GPU job"),
    )
}
