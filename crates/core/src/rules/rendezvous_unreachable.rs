use crate::{
    checks::geometry::{
        self,
        correction::{Correction, FIRST_NODE},
    },
    code::{Audience, Code, Family, FoundBy, Grade, Repairs, Rule, Severity},
    failure::{Inquiry, symptom::Symptom},
    model::{
        finding::Finding,
        geometry::{Host, Meeting},
    },
};

pub const RULE: Rule = Rule {
    severity: Severity::Error,
    grade: Grade::Certain,
    audience: Audience::User,
    family: Family::Launch,
    repairs: Repairs::Never,
    found_by: FoundBy::CheckOf(Code::LauncherNested),
    confirm: Some(confirm),
    explanation: EXPLANATION,
    example: Some(EXAMPLE),
};

const EXPLANATION: &str = "\
The ranks cannot meet at that address or port.

**Cause.** `localhost`, the default, is another machine on each node, and so is `$(hostname)` \
when each task runs it. A name left over from an earlier job is a node that does not answer. \
The default port, 29500, is often held by another job on a shared node.

**Evidence.** The launcher's options or `MASTER_ADDR`, this node's names and addresses, and the \
kernel's table of sockets. No connection is opened, and no name server is asked.

**Cure.** Meet at the job's first node, `$(scontrol show hostnames | head -n1)`, on a port that \
depends on the job's id. On one node, give torchrun `--standalone`.
";

const EXAMPLE: &str = r#"{
    "/geometry/layout": {
        "is_in_batch_job": true, "nodes": 2, "job_nodes": 2, "tasks": 2, "tasks_here": 1,
        "gpus_here": 2, "gpus_of_task": 2
    },
    "/geometry/launcher": {
        "spelling": {"name": "torchrun", "script": "train.py"},
        "settings": {"least": 2, "most": 2, "meeting": "dynamic", "port": 29400},
        "copies": {"here": 1, "are_identical": true, "share_settings": true, "do_same_work": true}
    }
}"#;

fn confirm(inquiry: &Inquiry) -> Option<Finding> {
    if inquiry.symptom == Symptom::NoAddress {
        let endpoint = inquiry.line.for_lookup().split('\'').nth(1)?;
        let is_empty_or_list = endpoint.starts_with(':') || endpoint.contains(['[', ',']);
        let help = format!("put `export MASTER_ADDR={FIRST_NODE}` before srun, and give it that");
        return is_empty_or_list.then(|| geometry::no_address("torchrun").help(help));
    }
    let geometry = inquiry.facts().geometry.known()?;
    let layout = &geometry.layout;
    let Some(launcher) = &geometry.launcher else {
        return (inquiry.symptom == Symptom::PortInUse).then(port_of_ranks);
    };
    let settings = &launcher.settings;
    let must_listen = settings.meeting == Meeting::Ranked(0);
    match inquiry.symptom {
        Symptom::PortInUse if must_listen => Some(geometry::busy_port(launcher, layout)),
        Symptom::Unread if must_listen && launcher.is_port_taken && !layout.is_in_batch_job => {
            Some(geometry::busy_port(launcher, layout))
        }
        Symptom::Rendezvous if matches!(settings.host, Host::OtherName | Host::OtherAddress) => {
            let message = format!(
                "{} waited at an address that did not answer",
                launcher.kind.name()
            );
            Some(
                Finding::new(Code::RendezvousUnreachable, message)
                    .evidence(["the address is not known as a node of this job"])
                    .help(Correction::of(launcher, layout).help()),
            )
        }
        _ => None,
    }
}

fn port_of_ranks() -> Finding {
    Finding::new(Code::RendezvousUnreachable, "rank 0 could not listen at its port, which was taken")
        .evidence(["another job on the node has the same port, or several tasks take themselves for rank 0"])
        .help("use `export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))`, and take the rank from SLURM_PROCID")
}
