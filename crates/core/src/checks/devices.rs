//! Whether the task can open its GPUs.

use super::{gpus, ownership::Ownership};
use crate::{
    code::Code,
    model::{
        devices::{Access, DeviceFile},
        facts::Facts,
        finding::Finding,
    },
};

/// The files that CUDA will need and cannot open.
fn blocked<'a>(facts: &'a Facts, ownership: &'a Ownership) -> Vec<&'a DeviceFile> {
    let devices = &facts.devices;
    let gpus: &[DeviceFile] = match ownership {
        Ownership::Short(files) => files,
        Ownership::Own { .. } => &[],
        // A container may be given only some of the machine's GPUs.
        Ownership::Outside if devices.has_nvidia() && devices.reachable().is_empty() => {
            &devices.gpus
        }
        Ownership::Outside if devices.has_nvidia() => &[],
        Ownership::Outside | Ownership::NoGpus | Ownership::Unknown(_) => return Vec::new(),
    };
    // CUDA can have nvidia-uvm made when it first needs it.
    let uvm = Some(&devices.uvm).filter(|uvm| uvm.access != Access::Missing);
    gpus.iter()
        .chain([&devices.control])
        .chain(uvm)
        .filter(|file| file.access != Access::Reachable)
        .collect()
}

fn listed(files: &[&DeviceFile]) -> String {
    files
        .iter()
        .map(|file| file.path.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn missing(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let devices = &facts.devices;
    let mut files = blocked(facts, ownership);
    files.retain(|file| file.access == Access::Missing);
    let unnamed = match ownership {
        Ownership::Short(named) => named.is_empty(),
        Ownership::Outside => devices.gpus.is_empty() && devices.has_nvidia(),
        _ => false,
    };
    if files.is_empty() && !unnamed {
        return None;
    }
    let what = if unnamed {
        "the GPU's /dev/nvidiaN".to_owned()
    } else {
        listed(&files)
    };
    if devices.made_on_demand {
        return Some(Finding::incomplete(format!(
            "there is no {what} yet, and nvidia-modprobe may make it"
        )));
    }
    let (message, help) = if devices.private_dev {
        (
            format!("this process has a private /dev, which lacks {what}"),
            "ask an admin to take PrivateDevices off the service that started it, or to give its \
             container the GPUs",
        )
    } else {
        (
            format!("/dev lacks {what}"),
            "ask an admin to restore the node's device files",
        )
    };
    let evidence = format!(
        "the driver lists {}, and /dev has nodes for {}",
        gpus(devices.addresses.len()),
        devices.gpus.len()
    );
    Some(
        Finding::new(Code::GpuMissing, message)
            .evidence([evidence])
            .help(help),
    )
}

pub fn denied(facts: &Facts, ownership: &Ownership) -> Option<Finding> {
    let files = blocked(facts, ownership);
    let by_mode = files.iter().filter_map(|file| match file.access {
        Access::DeniedByMode { mode, uid, gid } => Some((*file, mode, uid, gid)),
        _ => None,
    });
    let by_mode: Vec<_> = by_mode.collect();
    if let Some((first, mode, _, gid)) = by_mode.first() {
        let message = format!(
            "the file mode of {}, {mode:04o}, keeps this user from opening it",
            first.path
        );
        let evidence = by_mode.iter().map(|(file, mode, uid, gid)| {
            format!(
                "{} has mode {mode:04o}, owner {uid} and group {gid}",
                file.path
            )
        });
        let or_group = if mode & 0o060 == 0o060 {
            format!(", or to add you to group {gid}")
        } else {
            String::new()
        };
        return Some(
            Finding::new(Code::GpuDenied, message)
                .evidence(evidence)
                .help(format!("ask an admin to make it 0666{or_group}")),
        );
    }
    let by_cgroup: Vec<&DeviceFile> = files
        .into_iter()
        .filter(|file| file.access == Access::DeniedByCgroup)
        .collect();
    let help = match ownership {
        Ownership::Outside => {
            "run it in a job that asks for a GPU, or ask an admin about the DevicePolicy of its \
             service"
        }
        _ => {
            "ask an admin to compare gres.conf and the node's device rules with the job's \
             allocation"
        }
    };
    (!by_cgroup.is_empty()).then(|| {
        Finding::new(
            Code::GpuDenied,
            format!("a device cgroup denies {}", listed(&by_cgroup)),
        )
        .help(help)
    })
}
