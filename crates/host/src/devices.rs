//! The device nodes, as a process has probed them without opening any.
#![forbid(unsafe_code)]

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use nix::sys::stat::{major, minor};
use preflight_core::model::devices::{Access, DeviceFile, Devices, GpuId};
use wire::observation;

use crate::driver;

pub const NVIDIA_MAJOR: u64 = 195;
/// Higher minors are nvidia-modeset and nvidiactl.
const LAST_GPU_MINOR: u64 = 247;

/// As this process can reach them.
pub fn scan() -> Devices {
    with_nodes(of_driver(), &observation::probe_devices())
}

/// What is the same for every process on the node.
pub fn of_driver() -> Devices {
    Devices {
        addresses: driver::addresses(),
        driver: driver::version(),
        other_vendor: Path::new("/sys/module/amdgpu").exists(),
        ..Devices::default()
    }
}

/// Adds the nodes that some process has `probed`.
pub fn with_nodes(mut devices: Devices, probed: &[(String, Access)]) -> Devices {
    let file = |path: &str| {
        let access = probed
            .iter()
            .find(|(other, _)| other == path)
            .map_or(Access::Missing, |(_, access)| *access);
        DeviceFile {
            path: path.to_owned(),
            minor: GpuId::of_path(path),
            access,
        }
    };
    devices.gpus = probed
        .iter()
        .filter(|(path, _)| GpuId::of_path(path).is_some())
        .map(|(path, _)| file(path))
        .collect();
    devices.gpus.sort_by_key(|gpu| gpu.minor);
    devices.control = file("/dev/nvidiactl");
    devices.uvm = file("/dev/nvidia-uvm");
    devices.other_vendor |= file("/dev/kfd").access != Access::Missing;

    let lacks_shared_node = [&devices.control, &devices.uvm]
        .iter()
        .any(|file| file.access == Access::Missing);
    if devices.lacks_nodes() || (devices.has_nvidia() && lacks_shared_node) {
        devices.private_dev = dev_is_private();
        let is_setuid = fs::metadata("/usr/bin/nvidia-modprobe")
            .is_ok_and(|status| status.mode() & libc::S_ISUID != 0);
        // A service with a private /dev also loses the right to make nodes.
        devices.made_on_demand = is_setuid && !devices.private_dev;
    }
    devices
}

/// Any file that gres.conf names, as this process can reach it.
pub fn probe(path: &str) -> DeviceFile {
    let minor = GpuId::of_path(path).or_else(|| behind_link(path));
    DeviceFile {
        path: path.to_owned(),
        minor,
        access: observation::probe(path),
    }
}

fn behind_link(path: &str) -> Option<GpuId> {
    let status = fs::metadata(path).ok()?;
    let device = status.rdev();
    let is_gpu = status.file_type().is_char_device()
        && major(device) == NVIDIA_MAJOR
        && minor(device) <= LAST_GPU_MINOR;
    is_gpu.then(|| GpuId::from_minor(minor(device) as u32))
}

fn dev_is_private() -> bool {
    let mount =
        |process: &str| dev_mount(&fs::read_to_string(format!("/proc/{process}/mountinfo")).ok()?);
    match (mount("self"), mount("1")) {
        (Some(own), Some(init)) => own != init,
        // /proc hides other users' processes.
        (Some((_, kind)), None) => kind == "tmpfs",
        (None, _) => false,
    }
}

/// The device number and type of the file system that is topmost on /dev.
fn dev_mount(mountinfo: &str) -> Option<(String, String)> {
    let line = mountinfo
        .lines()
        .rfind(|line| line.split(' ').nth(4) == Some("/dev"))?;
    Some((
        line.split(' ').nth(2)?.to_owned(),
        line.split_once(" - ")?.1.split(' ').next()?.to_owned(),
    ))
}
