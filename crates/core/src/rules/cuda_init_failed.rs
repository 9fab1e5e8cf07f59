use crate::{
    checks::ownership::Ownership,
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::{
        devices::{GpuId, paths},
        facts::Facts,
        finding::Finding,
        program::CudaTrial,
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Software,
    repairs: Repairs::Never,
    found_by: FoundBy::Check(check),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
A real `cuInit`, tried under `deep`, failed or found other GPUs than the task's.

**Cause.** `deep` loads `libcuda.so.1` in a child process under the job's environment, as the \
program will, and asks for its devices. It creates no context. A failure here is one that the \
program will meet too.

**Evidence.** CUDA's error number and name, or the GPUs that it listed.

**Cure.** Deal first with any other finding, which usually names the cause. Error 100 is a mask \
or a permission; 34 a stub library; 802 Fabric Manager; 803 a driver that was upgraded without a \
reboot; 999 often the `nvidia-uvm` module. The last three need an admin.
";

const EXAMPLE: &str = r#"{"/cuda/failed": "cuInit failed with error 802"}"#;

fn check(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let message = match (facts.cuda.known()?, ownership) {
        (CudaTrial::Failed(cause), _) => cause.clone(),
        (CudaTrial::Found(addresses), _) if addresses.is_empty() => {
            "cuInit finds no GPU".to_owned()
        }
        (CudaTrial::Found(addresses), Ownership::Own { step, .. }) => {
            let found = facts
                .known_cards()
                .filter(|card| addresses.contains(&card.address));
            let strangers: Vec<GpuId> = found
                .map(|card| card.minor)
                .filter(|minor| !step.contains(minor))
                .collect();
            // Slurm's own mask on an unconfined node is the admin's to mend, as `mask-order`.
            if strangers.is_empty() || facts.mask_is_slurms() {
                return None;
            }
            format!(
                "CUDA uses {}, and this job was given {}",
                paths(&strangers),
                paths(step)
            )
        }
        (CudaTrial::Found(_), _) => return None,
    };
    Some(
        Finding::new(Code::CudaInitFailed, message)
            .help("deal with any other finding first, or show this to an admin"),
    )
}
