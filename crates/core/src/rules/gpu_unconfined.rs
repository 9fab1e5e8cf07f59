use crate::{
    checks::{gpus, ownership::Ownership},
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    model::{
        devices,
        facts::{Allocation, Facts},
        finding::Finding,
        mask,
        mask::Mask,
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Warning,
    grade: Grade::Likely,
    audience: Audience::Admin,
    family: Family::Device,
    repairs: Repairs::OptIn,
    found_by: FoundBy::Check(check),
    confirm: None,
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The task can open GPUs that Slurm manages and did not give it.

**Cause.** Slurm confines devices only when `TaskPlugin` holds `task/cgroup` and cgroup.conf has \
`ConstrainDevices=yes`. Otherwise only `CUDA_VISIBLE_DEVICES` keeps jobs apart, and a job that \
asks for no GPU gets no mask and sees them all.

**Evidence.** The GPUs that the task can open, and how many it was given.

**Cure.** Set both options and restart slurmd. Until then, `repair = true` under \
`[findings.gpu-unconfined]` gives jobs without GPUs an empty mask. A site that runs unconfined \
on purpose can set `severity = \"off\"` there.
";

const EXAMPLE: &str = r#"{
    "/devices/gpus/0/access": "reachable",
    "/devices/gpus/1/access": "reachable",
    "/devices/gpus/3/access": "reachable",
    "/setup/confined": false,
    "/variables/CUDA_VISIBLE_DEVICES": "2"
}"#;

fn check(facts: &Facts, _: &Ownership) -> Option<Finding> {
    let setup = facts
        .setup
        .known()
        .filter(|setup| setup.gres.is_managed())?;
    let usable = facts.managed_and_reachable();
    let given = match facts.allocation()? {
        Allocation::Gpus { step_count, .. } if facts.is_unconfined() => *step_count,
        // With a cgroup at work, what is left open is a card that Slurm does not know.
        Allocation::None if !setup.confined || usable.len() == facts.devices.gpus.len() => 0,
        _ => return None,
    };
    if usable.len() <= given {
        return None;
    }
    let help = if setup.confined {
        "the configuration asks for device cgroups: restart slurmd, and read its log for why they do not work"
    } else {
        "set TaskPlugin=task/cgroup in slurm.conf and ConstrainDevices=yes in cgroup.conf"
    };
    let message = format!(
        "a step that was given {} can open {}",
        gpus(given),
        usable.len()
    );
    let hides = (given == 0 && facts.mask() != Some(Mask::Hidden))
        .then(|| (mask::VARIABLE, Some(String::new())));
    let finding = Finding::new(Code::GpuUnconfined, message)
        .evidence([devices::paths(&usable)])
        .help(help);
    // A job that hides the GPUs from itself is as confined as this node can make it.
    (given > 0 || hides.is_some()).then(|| finding.repaired_by(hides))
}
