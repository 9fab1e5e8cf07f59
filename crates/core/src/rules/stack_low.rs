use std::ops::Range;

use crate::{
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, settings::Overflow, symptom::Symptom},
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
The program ran out of stack.

**Cause.** Fortran compilers put arrays on the stack, and Slurm gives a job the limit of the shell \
that submitted it, most often 8 MiB. Endless recursion looks the same. Without one of the signs below, \
nothing tells a segmentation fault from a bug, and it is not reported.

**Evidence.** The limit, and one of these: the address of the fault, which UCX prints; a function \
that takes more than the limit; or no backtrace from gfortran's runtime, which prints one for any \
other crash.

**Cure.** Put `ulimit -s unlimited` in the script, before srun. OpenMP's threads take their limit \
from `OMP_STACKSIZE` instead.
";

const EXAMPLE: &str = r#"{
    "/output": "Caught signal 11 (Segmentation fault: address not mapped to object at address 0x7ffd4c3b2a18)",
    "/failure/stack_limit": 8388608
}"#;

/// Linux on x86-64 puts the stack somewhere in here, and every other mapping below.
const STACKS: Range<u64> = 0x7ffc_0000_0000..0x8000_0000_0000;
const PAGE: u64 = 4096;

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    let limit = inquiry.failure.stack_limit?;
    let overflow = inquiry.failure.overflow.as_ref();
    let (verb, sign) = if inquiry.symptom == Symptom::NearStack && is_at_stack(inquiry) {
        (
            "outgrew",
            "it failed at an address where only the stack can be".to_owned(),
        )
    } else if let Some(bytes) = overflow?.frame {
        // Nothing shows that the function was called.
        (
            "seems to have outgrown",
            format!("it has a function that takes {} KiB", bytes >> 10),
        )
    } else {
        (
            "outgrew",
            "gfortran's runtime had no room to print its backtrace".to_owned(),
        )
    };
    let cure = match overflow {
        Some(Overflow {
            has_threads: true, ..
        }) => "ulimit -s unlimited; export OMP_STACKSIZE=1G",
        _ => "ulimit -s unlimited",
    };
    let message = format!("the program {verb} its stack of {} KiB", limit >> 10);
    Some(
        Finding::new(Code::StackLow, message)
            .evidence([sign])
            .help(format!("put `{cure}` in the script, before the program")),
    )
}

fn is_at_stack(inquiry: &Inquiry) -> bool {
    let digits = inquiry.line.word_after("at address 0x");
    let address = digits.and_then(|it| u64::from_str_radix(it.for_lookup(), 16).ok());
    // A loop that runs off the stack's top fails at the first byte of a page.
    address.is_some_and(|it| STACKS.contains(&it) && !it.is_multiple_of(PAGE))
}
