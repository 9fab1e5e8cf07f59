use wire::text::printable;

use crate::{
    checks::{
        mask::{before_task_prolog, is_cudas_concern},
        ownership::Ownership,
    },
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::{
        facts::Facts,
        finding::Finding,
        mask::{Mask, ORDER, ORDERS, order_meant_by},
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Mask,
    repairs: Repairs::ByDefault,
    found_by: FoundBy::Check(check),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
`CUDA_DEVICE_ORDER` has a value that makes CUDA refuse to start.

**Cause.** It must be unset, `PCI_BUS_ID` or `FASTEST_FIRST`, to the letter. With lower case, \
with quotes that reached the value, with the carriage return of a file from Windows, or with \
nothing at all, `cuInit` fails with error 101. Its text, \"invalid device ordinal\", points to \
the mask instead.

**Evidence.** The value.

**Cure.** Write one of the two names exactly, or unset the variable. In `fix` and `strict` a \
value that differs from one of them only in spelling is corrected, and an empty one is unset.
";

const EXAMPLE: &str = r#"{"/variables/CUDA_DEVICE_ORDER": "pci_bus_id"}"#;

fn check(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let value = facts.variable(ORDER)?;
    if ORDERS.contains(&value)
        || !is_cudas_concern(facts, ownership)
        || facts.mask() == Some(Mask::Hidden)
    {
        return None;
    }
    let message = format!(
        "{ORDER} is \"{}\", so CUDA refuses to start",
        printable(value, 100)
    );
    let finding = Finding::new(Code::MaskInvalid, message).evidence([format!(
        "cuInit fails with error 101 unless it is unset, or exactly {}",
        ORDERS.join(" or ")
    )]);
    let finding = match order_meant_by(value) {
        Some(order) => finding
            .help(format!("use {ORDER}={order}"))
            .repaired_by([(ORDER, Some(order.to_owned()))]),
        None if value.trim_matches(['"', '\'', ' ', '\r']).is_empty() => finding
            .help(format!("unset {ORDER}"))
            .repaired_by([(ORDER, None)]),
        None => finding.help(format!("unset {ORDER}")),
    };
    Some(before_task_prolog(finding, facts))
}
