//! What the real driver said under `deep`.

use wire::code::Code;

use super::ownership::Ownership;
use crate::model::{devices::paths, facts::Facts, finding::Finding, program::CudaTrial};

pub fn cuda_init(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let message = match (facts.cuda.as_ref()?, ownership) {
        (CudaTrial::Failed(cause), _) => cause.clone(),
        (CudaTrial::Found(addresses), _) if addresses.is_empty() => "cuInit finds no GPU".to_owned(),
        (CudaTrial::Found(addresses), Ownership::Own { step, .. }) => {
            let found = facts.cards.iter().flatten().filter(|card| addresses.contains(&card.address));
            let strangers: Vec<u32> = found.map(|card| card.minor).filter(|minor| !step.contains(minor)).collect();
            // Slurm's own mask on an unconfined node is the admin's to mend, as `mask-order`.
            if strangers.is_empty() || facts.mask_is_slurms() {
                return None;
            }
            format!("CUDA uses {}, and this job was given {}", paths(&strangers), paths(step))
        }
        (CudaTrial::Found(_), _) => return None,
    };
    Some(
        Finding::new(Code::CudaInitFailed, message).help("deal with any other finding first, or show this to an admin"),
    )
}
