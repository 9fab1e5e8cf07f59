//! Whether CUDA accepts `CUDA_DEVICE_ORDER`.

use wire::{code::Code, text::printable};

use super::{
    mask::{before_task_prolog, is_cudas_concern},
    ownership::Ownership,
};
use crate::model::{
    facts::Facts,
    finding::Finding,
    mask::{Mask, ORDER, ORDERS, order_meant_by},
};

pub fn invalid(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let value = facts.variable(ORDER)?;
    if ORDERS.contains(&value) || !is_cudas_concern(facts, ownership) || facts.mask() == Some(Mask::Hidden) {
        return None;
    }
    let message = format!("{ORDER} is \"{}\", so CUDA refuses to start", printable(value, 100));
    let finding = Finding::new(Code::MaskInvalid, message)
        .evidence([format!("cuInit fails with error 101 unless it is unset, or exactly {}", ORDERS.join(" or "))]);
    let finding = match order_meant_by(value) {
        Some(order) => finding.help(format!("use {ORDER}={order}")).repaired_by([(ORDER, Some(order.to_owned()))]),
        None if value.trim_matches(['"', '\'', ' ', '\r']).is_empty() => {
            finding.help(format!("unset {ORDER}")).repaired_by([(ORDER, None)])
        }
        None => finding.help(format!("unset {ORDER}")),
    };
    Some(before_task_prolog(finding, facts))
}
