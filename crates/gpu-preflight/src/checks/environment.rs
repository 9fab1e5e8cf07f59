//! Variables that Slurm sets, and that trip programs up later.

use wire::{code::Code, step::StepId};

use super::ownership::Ownership;
use crate::model::{environment::EXPORT, facts::Facts, finding::Finding};

pub fn foreign_mask(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    const AMD_MASK: &str = "ROCR_VISIBLE_DEVICES";
    let value = facts.variable(AMD_MASK)?;
    let only_nvidia = facts.devices.has_nvidia() && !facts.devices.other_vendor;
    (only_nvidia && *ownership != Ownership::NoGpus).then(|| {
        Finding::new(Code::MaskForeign, format!("{AMD_MASK}={value} is set on a node that has only NVIDIA GPUs"))
            .help("unset it; an admin can add Flags=nvidia_gpu_env to gres.conf")
            .repaired_by([(AMD_MASK, None)])
    })
}

pub fn export_disabled(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let value =
        facts.variable(EXPORT).filter(|value| ["NONE", "NIL"].iter().any(|none| value.eq_ignore_ascii_case(none)))?;
    (facts.task.as_ref()?.step == StepId::Batch).then(|| {
        Finding::new(
            Code::ExportDisabled,
            format!("{EXPORT}={value} will strip loaded modules from this script's sruns"),
        )
        .help(format!("put `export {EXPORT}=ALL` at the top of the script"))
        .repaired_by([(EXPORT, Some("ALL".to_owned()))])
    })
}
