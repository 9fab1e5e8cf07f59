//! The device nodes, probed without opening them: the first open of a GPU can take seconds.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use nix::{
    errno::Errno,
    sys::stat::{major, minor},
    unistd::{AccessFlags, access},
};

use super::driver;
use crate::model::devices::{Access, DeviceFile, Devices};

pub const NVIDIA_MAJOR: u64 = 195;
/// Higher minors are nvidia-modeset and nvidiactl.
const LAST_GPU_MINOR: u64 = 247;

pub fn scan() -> Devices {
    let mut gpus = Vec::new();
    let mut other_vendor = false;
    for entry in fs::read_dir("/dev").into_iter().flatten().flatten() {
        match entry.file_name().to_str() {
            Some("kfd") => other_vendor = true,
            Some(name) if minor_in_name(name).is_some() => gpus.push(probe(&format!("/dev/{name}"))),
            _ => {}
        }
    }
    gpus.sort_by_key(|gpu| gpu.minor);
    let mut devices = Devices {
        gpus,
        control: probe("/dev/nvidiactl"),
        uvm: probe("/dev/nvidia-uvm"),
        addresses: driver::addresses(),
        driver: driver::version(),
        other_vendor: other_vendor || Path::new("/sys/module/amdgpu").exists(),
        ..Devices::default()
    };
    let lacks_shared_node = [&devices.control, &devices.uvm].iter().any(|file| file.access == Access::Missing);
    if devices.lacks_nodes() || (devices.has_nvidia() && lacks_shared_node) {
        devices.private_dev = dev_is_private();
        let is_setuid = fs::metadata("/usr/bin/nvidia-modprobe").is_ok_and(|status| status.mode() & libc::S_ISUID != 0);
        // A service with a private /dev also loses the right to make nodes.
        devices.made_on_demand = is_setuid && !devices.private_dev;
    }
    devices
}

pub fn probe(path: &str) -> DeviceFile {
    let access = match access(path, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => Access::Reachable,
        Err(Errno::EPERM) => Access::DeniedByCgroup,
        Err(_) => fs::metadata(path).map_or(Access::Missing, |status| Access::DeniedByMode {
            mode: status.mode() & 0o777,
            uid: status.uid(),
            gid: status.gid(),
        }),
    };
    let minor = path.strip_prefix("/dev/").and_then(minor_in_name).or_else(|| minor_of_node(path));
    DeviceFile { path: path.to_owned(), minor, access }
}

pub fn minor_in_name(name: &str) -> Option<u32> {
    name.strip_prefix("nvidia")?.parse().ok()
}

/// For a GPU that gres.conf names through a link.
fn minor_of_node(path: &str) -> Option<u32> {
    let device = fs::metadata(path).ok().filter(|status| status.file_type().is_char_device())?.rdev();
    (major(device) == NVIDIA_MAJOR && minor(device) <= LAST_GPU_MINOR).then(|| minor(device) as u32)
}

fn dev_is_private() -> bool {
    let mount = |process: &str| dev_mount(&fs::read_to_string(format!("/proc/{process}/mountinfo")).ok()?);
    match (mount("self"), mount("1")) {
        (Some(own), Some(init)) => own != init,
        // /proc hides other users' processes.
        (Some((_, kind)), None) => kind == "tmpfs",
        (None, _) => false,
    }
}

/// The device number and type of the file system that is topmost on /dev.
fn dev_mount(mountinfo: &str) -> Option<(String, String)> {
    let line = mountinfo.lines().rfind(|line| line.split(' ').nth(4) == Some("/dev"))?;
    Some((line.split(' ').nth(2)?.to_owned(), line.split_once(" - ")?.1.split(' ').next()?.to_owned()))
}
