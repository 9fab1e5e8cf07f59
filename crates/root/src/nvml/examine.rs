//! The child's work: it opens the cards that it was asked about and no others, starts NVML, and
//! reads each card.

use std::{
    fs::{self, File},
    io::{self, Read},
    sync::Mutex,
    thread,
};

use host::{devices, driver};
use nix::unistd::geteuid;
use nvml_wrapper::{Nvml, bitmasks::InitFlags, error::NvmlError};
use preflight_core::model::{
    devices::GpuId,
    health::{Driver, GpuHealth, Target},
};

use super::{Answer, Order, fabric, readings::Reader};
use crate::private_dev::{PrivateDev, node_of};

const LIBRARY: &str = "libnvidia-ml.so.1";

/// Hands each answer to `tell` as it comes. The process must have only one thread.
pub(super) fn examine(order: &Order, tell: impl Fn(Answer) + Sync) {
    let (started, _descriptors) = match open_cards(&order.targets, &tell) {
        Ok(opened) => opened,
        Err(error) => {
            return tell(Answer::Unknown(format!(
                "NVML was not asked, for want of a private /dev: {error}"
            )));
        }
    };
    // SAFETY: it is the library that Nvml is about to load. Held here, its file can be named after
    // a refusal.
    let library = match unsafe { libloading::Library::new(LIBRARY) } {
        Ok(library) => Box::leak(Box::new(library)),
        Err(error) => return tell(Answer::Unknown(format!("NVML did not start: {error}"))),
    };
    // With NO_ATTACH it would count no card at all. It is never shut down, which can take as long
    // as starting.
    let nvml = match Nvml::init_with_flags(InitFlags::empty()) {
        Ok(nvml) => Box::leak(Box::new(nvml)),
        Err(NvmlError::LibRmVersionMismatch) => {
            return tell(Answer::Driver(Driver::Mismatch(library_version())));
        }
        Err(error) => return tell(Answer::Unknown(format!("NVML did not start: {error}"))),
    };
    read_cards(&Reader { nvml, library }, &started, order, &tell);
}

/// Opens the targets side by side, since each can take seconds to wake, and tells of those that
/// fail to start. Gives the others, and the descriptors that keep them awake.
fn open_cards(
    targets: &[Target],
    tell: &(impl Fn(Answer) + Sync),
) -> io::Result<(Vec<Target>, Vec<File>)> {
    let minors = minors_of(targets);
    let private_dev = confine(&minors)?;
    let (descriptors, failed) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    side_by_side(&minors, |minor| {
        match File::options().read(true).write(true).open(node_of(*minor)) {
            Ok(descriptor) => descriptors.lock().unwrap().push(descriptor),
            // A card that is only denied gives another error.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                failed.lock().unwrap().push(*minor);
                for target in targets.iter().filter(|target| target.minor == Some(*minor)) {
                    let health = GpuHealth {
                        target: target.clone(),
                        fails_to_start: true,
                        ..GpuHealth::default()
                    };
                    tell(Answer::Gpu(Box::new(compared_with_the_bus(health))));
                }
            }
            Err(_) => {}
        }
    });
    let failed = failed.into_inner().unwrap();
    if let Some(private_dev) = private_dev {
        // NVML would spend the same seconds on them again.
        private_dev.seal_without(&failed)?;
    }
    let started = targets
        .iter()
        .filter(|target| target.minor.is_none_or(|minor| !failed.contains(&minor)));
    Ok((
        started.cloned().collect(),
        descriptors.into_inner().unwrap(),
    ))
}

/// `node` names all cards by their addresses alone when procfs does not tell their minors.
fn minors_of(targets: &[Target]) -> Vec<GpuId> {
    let known: Option<Vec<GpuId>> = targets.iter().map(|target| target.minor).collect();
    let mut minors = known.unwrap_or_else(|| devices::scan().reachable());
    minors.sort_unstable();
    minors.dedup();
    minors
}

/// A user's NVML can open only what the user's own programs can, so only root needs confining.
fn confine(minors: &[GpuId]) -> io::Result<Option<PrivateDev>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    match PrivateDev::prepare() {
        Ok(private_dev) => private_dev.fill(minors).map(|()| Some(private_dev)),
        // Root in a container may lack the right to mount. That matters only if there is a card to
        // keep out of reach.
        Err(_) if minors.len() >= driver::addresses().len() => Ok(None),
        Err(error) => Err(error),
    }
}

fn read_cards(reader: &Reader, targets: &[Target], order: &Order, tell: &(impl Fn(Answer) + Sync)) {
    let registering = Mutex::new(Vec::new());
    side_by_side(targets, |target| {
        let mut health = compared_with_the_bus(reader.read(target));
        if health.is_registering && order.stuck_in_fabric.contains(target) {
            fabric::wait(reader, &mut health, fabric::SECOND_WAIT);
        }
        if health.is_registering {
            registering.lock().unwrap().push(health.clone());
        }
        tell(Answer::Gpu(Box::new(health)));
    });
    let registering = registering.into_inner().unwrap();
    if order.waits_for_fabric && !registering.is_empty() {
        tell(Answer::WaitingForFabric);
        side_by_side(&registering, |health| {
            let mut health = health.clone();
            fabric::wait(reader, &mut health, fabric::CUDAS_WAIT);
            tell(Answer::Gpu(Box::new(health)));
        });
    }
}

/// So that a card that hangs hides no other.
fn side_by_side<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    let Some((first, others)) = items.split_first() else {
        return;
    };
    thread::scope(|scope| {
        for item in others {
            scope.spawn(|| work(item));
        }
        work(first);
    });
}

/// The library's file is named after its version, and its soname is a link to that.
fn library_version() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let version = maps
        .lines()
        .find_map(|line| line.split_once("/libnvidia-ml.so."))?
        .1;
    Some(version.to_owned()).filter(|version| version.contains('.'))
}

/// The driver gives no clear cause for most cards that have fallen off the bus, so the bus is asked
/// too.
fn compared_with_the_bus(health: GpuHealth) -> GpuHealth {
    let is_silent = health.card.is_none() && health.lost.is_none();
    if !is_silent
        || !health
            .target
            .address
            .as_deref()
            .is_some_and(reads_as_all_ones)
    {
        return health;
    }
    let lost =
        Some("the driver cannot reach it, and its PCI registers read as all ones".to_owned());
    GpuHealth {
        target: health.target,
        lost,
        ..GpuHealth::default()
    }
}

fn reads_as_all_ones(address: &str) -> bool {
    let mut start = [0; 8];
    let read = File::open(format!("/sys/bus/pci/devices/{address}/config"))
        .and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == [0xff; 8]
}
