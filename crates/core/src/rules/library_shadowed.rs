use crate::code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::CheckOf(Code::LibcudaMissing),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
An older CUDA library loads in place of the environment's own.

**Cause.** A module's folder in `LD_LIBRARY_PATH` beats the search path of some wheels. Most \
older copies work, so this is reported only with proof: the winner lacks a symbol that another \
library needs, or is an older cuDNN.

**Evidence.** Both files, and the proof.

**Cure.** Unload the CUDA module: the wheels bring all that they need. The repair puts the \
environment's own folder first.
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
            "shadowed": {
                "winner": "/cuda/libcudnn.so.9",
                "own": "/env/lib/libcudnn.so.9",
                "proof": "it is cuDNN 9.0, and the environment has 9.1"
            }
        }
    ]
}"#;
