//! A step that seems to want a GPU and asked for none.

use wire::code::Code;

use super::ownership::Ownership;
use crate::model::{facts::Facts, finding::Finding};

pub fn not_requested(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let task = facts.task.as_ref().filter(|_| *ownership == Ownership::NoGpus)?;
    // `--gres=none` inside a GPU job is a choice.
    if task.job_has_gpus {
        return None;
    }
    // With counts only, Slurm does not tell a job that it has GPUs.
    let has_any = facts.devices.has_nvidia() || facts.devices.other_vendor;
    if has_any && !facts.setup.as_ref()?.gres.is_managed() {
        return None;
    }
    let finding = match facts.program.as_ref().and_then(|program| Some((&program.path, program.needs_cuda.as_ref()?))) {
        Some((path, sign)) => {
            Finding::new(Code::GpuNotRequested, "the program uses CUDA, and this step asked for no GPU")
                .evidence([format!("{path}: {sign}")])
        }
        None if task.expects_gpus => {
            Finding::new(Code::GpuNotRequested, "--gpu-preflight was given, and this step has no GPU")
        }
        None => return None,
    };
    Some(finding.help("ask for one with --gres=gpu:1; choosing a GPU node does not"))
}
