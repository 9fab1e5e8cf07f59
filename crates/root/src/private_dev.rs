//! A /dev of its own for a process of root's that is about to load NVIDIA's libraries.
//!
//! Those libraries open every GPU that they can. Run by root, they also make each missing node and
//! reset each node's mode. In a read-only /dev that has only some cards they reach no other, and
//! change nothing on the machine.
#![forbid(unsafe_code)]

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use host::devices::NVIDIA_MAJOR;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::stat::{Mode, SFlag, makedev, mknod, umask},
};
use preflight_core::model::devices::GpuId;

const CONTROL_MINOR: u64 = 255;
const BASIC_NODES: [&str; 4] = ["null", "zero", "random", "urandom"];
/// NVML makes a node here for each MIG instance that it is asked about, so this folder stays
/// writable.
const CAPABILITIES: &str = "/dev/nvidia-caps";
const NO_TEXT: Option<&str> = None;

pub struct PrivateDev(());

impl PrivateDev {
    /// Gives this process mounts of its own, in which /dev is still the machine's. It must have
    /// only one thread.
    pub fn prepare() -> io::Result<Self> {
        unshare(CloneFlags::CLONE_NEWNS)?;
        // Otherwise what is mounted over /dev here would appear on the whole machine.
        mount(NO_TEXT, "/dev", NO_TEXT, MsFlags::MS_SLAVE, NO_TEXT)?;
        Ok(Self(()))
    }

    /// Replaces /dev with one that has the driver's shared nodes, and the cards with these minors.
    pub fn fill(&self, minors: &[GpuId]) -> io::Result<()> {
        let mut shared = nodes_in("/dev", is_shared_node);
        shared.extend(nodes_in(CAPABILITIES, |_| true));
        let old_umask = umask(Mode::empty());
        mount_empty_folder("/dev")?;
        fs::create_dir(CAPABILITIES)?;
        mount_empty_folder(CAPABILITIES)?;
        for (path, status) in shared {
            make_node(&path, status.mode(), status.rdev())?;
        }
        make_node(
            Path::new("/dev/nvidiactl"),
            0o666,
            makedev(NVIDIA_MAJOR, CONTROL_MINOR),
        )?;
        for minor in minors {
            make_node(
                &node_of(*minor),
                0o666,
                makedev(NVIDIA_MAJOR, u64::from(minor.minor())),
            )?;
        }
        umask(old_umask);
        Ok(())
    }

    /// Takes the cards with these minors out again, and makes /dev read-only.
    pub fn seal_without(self, minors: &[GpuId]) -> io::Result<()> {
        for minor in minors {
            fs::remove_file(node_of(*minor))?;
        }
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        Ok(mount(NO_TEXT, "/dev", NO_TEXT, read_only, NO_TEXT)?)
    }
}

pub fn node_of(minor: GpuId) -> PathBuf {
    minor.to_string().into()
}

fn is_shared_node(name: &str) -> bool {
    let is_drivers = name.starts_with("nvidia")
        && name != "nvidiactl"
        && GpuId::of_path(&format!("/dev/{name}")).is_none();
    is_drivers || BASIC_NODES.contains(&name)
}

fn nodes_in(folder: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<(PathBuf, Metadata)> {
    let mut nodes = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_wanted(&entry.file_name().to_string_lossy())
            && let Ok(status) = entry.metadata()
            && status.file_type().is_char_device()
        {
            nodes.push((entry.path(), status));
        }
    }
    nodes
}

fn mount_empty_folder(path: &str) -> io::Result<()> {
    Ok(mount(
        Some("tmpfs"),
        path,
        Some("tmpfs"),
        MsFlags::MS_NOSUID,
        Some("mode=755"),
    )?)
}

fn make_node(path: &Path, mode: u32, device: u64) -> io::Result<()> {
    Ok(mknod(
        path,
        SFlag::S_IFCHR,
        Mode::from_bits_truncate(mode),
        device,
    )?)
}
