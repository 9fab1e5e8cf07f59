//! The calls to NVML. They only read, and attach no GPU but those that are asked about.

use std::{fs, io::Read, thread};

use nvml_wrapper::{
    Device, Nvml,
    bitmasks::InitFlags,
    enum_wrappers::device::{EccCounter, MemoryError},
    enums::device::{SampleValue, UsedGpuMemory},
    error::{NvmlError, nvml_sym, nvml_try},
    structs::device::FieldId,
};
use nvml_wrapper_sys::bindings::{self as sys, field_id};

use super::{Answer, holder};
use crate::{
    gather::driver,
    model::{
        devices::Card,
        health::{Driver, GpuHealth, Target},
    },
};

const LIBRARY: &str = "libnvidia-ml.so.1";

/// Examines the targets side by side, and hands each answer to `tell` as it comes.
pub fn examine(targets: &[Target], tell: impl Fn(Answer) + Sync) {
    // SAFETY: it is the library that Nvml is about to load. Held here, its file can be named after a refusal.
    let library = unsafe { libloading::Library::new(LIBRARY) };
    match Nvml::init_with_flags(InitFlags::NO_ATTACH) {
        Ok(nvml) => {
            thread::scope(|scope| {
                for target in targets {
                    scope.spawn(|| tell(Answer::Gpu(Box::new(gpu(&nvml, target)))));
                }
            });
            // Shutting down can take as long as attaching, and the process is about to end.
            std::mem::forget(nvml);
        }
        Err(NvmlError::LibRmVersionMismatch) => tell(Answer::Driver(Driver::Mismatch(library_version()))),
        // A user who may not open /dev/nvidiactl is told the same.
        Err(NvmlError::DriverNotLoaded) if nix::unistd::geteuid().is_root() => tell(Answer::Driver(Driver::Missing)),
        Err(error) => tell(Answer::Unknown(format!("NVML did not start: {error}"))),
    }
    std::mem::forget(library);
}

/// The library's file is named after its version, and its soname is a link to that.
fn library_version() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let version = maps.lines().find_map(|line| line.split_once("/libnvidia-ml.so."))?.1;
    Some(version.to_owned()).filter(|version| version.contains('.'))
}

fn gpu(nvml: &Nvml, target: &Target) -> GpuHealth {
    let mut health = GpuHealth { target: target.clone(), ..GpuHealth::default() };
    let Some(asked) = noted(&mut health, "attaching it", attach(nvml, target)) else {
        if health.lost.is_none() && target.address.as_deref().is_some_and(is_off_the_bus) {
            health.lost = Some("NVML cannot attach it, and its PCI registers read as all ones".to_owned());
            health.unknown.clear();
        }
        return health;
    };
    let is_instance = target.uuid.as_ref().is_some_and(|uuid| uuid.starts_with("MIG-"));
    let parent = if is_instance { noted(&mut health, "its parent", asked.mig_parent_device()) } else { None };
    if is_instance && parent.is_none() {
        return health;
    }
    let device = parent.as_ref().unwrap_or(&asked);
    health.card = noted(&mut health, "its identity", card(device));
    health.mig = is_instance || device.mig_mode().is_ok_and(|mode| mode.current != 0);
    memory(device, &mut health);
    health.fabric = noted(&mut health, "its fabric state", fabric(nvml, device)).flatten();
    // On a card that is cut into instances, a neighbour's processes are not in the way.
    if is_instance || !health.mig {
        for process in noted(&mut health, "its processes", asked.running_compute_processes()).unwrap_or_default() {
            let bytes = if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory { Some(bytes) } else { None };
            match holder::identify(process.pid, bytes) {
                Some(holder) => health.holders.push(holder),
                None => health.unknown.push("a process that holds it is not in /proc".to_owned()),
            }
        }
    }
    health
}

/// The value, with a failure noted in `health`. A card that lacks the feature, as GeForce lacks ECC, is not at fault.
fn noted<T>(health: &mut GpuHealth, question: &str, result: Result<T, NvmlError>) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(NvmlError::NotSupported) => {}
        Err(NvmlError::GpuLost) => health.lost = Some("NVML reports it as lost".to_owned()),
        Err(NvmlError::ResetRequired) => health.needs_reset = Some("NVML demands a reset".to_owned()),
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            health.unknown.push(format!("this driver lacks the call for {question}"));
        }
        Err(error) => health.unknown.push(format!("NVML failed on {question}: {error}")),
    }
    None
}

fn attach<'a>(nvml: &'a Nvml, target: &Target) -> Result<Device<'a>, NvmlError> {
    match target {
        Target { address: Some(address), .. } => nvml.device_by_pci_bus_id(address.as_str()),
        Target { uuid: Some(uuid), .. } => nvml.device_by_uuid(uuid.as_str()),
        // procfs did not tell which card has this minor. Usually it is the one at that place in PCI order.
        Target { minor, .. } => {
            let mut addresses: Vec<(u32, String)> = (0..).zip(driver::addresses()).collect();
            addresses.sort_by_key(|(place, _)| Some(*place) != *minor);
            let mut devices = addresses.iter().flat_map(|(_, address)| nvml.device_by_pci_bus_id(address.as_str()));
            devices.find(|device| device.minor_number().ok() == *minor).ok_or(NvmlError::NotFound)
        }
    }
}

/// The driver answers "unknown error" for most cards that have fallen off the bus, so the bus is asked too.
fn is_off_the_bus(address: &str) -> bool {
    let mut start = [0; 8];
    let read = fs::File::open(format!("/sys/bus/pci/devices/{address}/config"))
        .and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == [0xff; 8]
}

fn card(device: &Device) -> Result<Card, NvmlError> {
    let pci = device.pci_info()?;
    Ok(Card {
        address: format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device),
        minor: device.minor_number()?,
        uuid: device.uuid().ok(),
        model: device.name().ok(),
        capability: device.cuda_compute_capability().ok().map(|level| (level.major as u32, level.minor as u32)),
        excluded: false,
    })
}

fn memory(device: &Device, health: &mut GpuHealth) {
    // The aggregate counter also holds errors that a reset has dealt with.
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    health.uncorrected_errors = noted(health, "its ECC errors", errors).unwrap_or(0);

    let ids = [
        field_id::NVML_FI_DEV_REMAPPED_FAILURE,
        field_id::NVML_FI_DEV_REMAPPED_PENDING,
        field_id::NVML_FI_DEV_RETIRED_PENDING,
    ];
    let Some(fields) = noted(health, "its remapped rows", device.field_values_for(&ids.map(FieldId))) else { return };
    // A card has either rows to remap or pages to retire, and no value for the other.
    let is_set = |at: usize| match fields.get(at).and_then(|field| field.as_ref().ok()?.value.as_ref().ok()) {
        Some(SampleValue::U32(value)) => *value != 0,
        Some(SampleValue::U64(value)) => *value != 0,
        _ => false,
    };
    health.remap_failed = is_set(0);
    if is_set(1) || is_set(2) {
        health.needs_reset = Some("bad memory stays in use until a reset".to_owned());
    }
}

/// Where Fabric Manager stands, if the card needs it and it is not done.
fn fabric(nvml: &Nvml, device: &Device) -> Result<Option<String>, NvmlError> {
    // The wrapper has no such method, and the sys crate's would panic on a driver that lacks the call.
    let call = nvml_sym(nvml.lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: all zeroes is a valid structure, which NVML fills for a handle that it gave out.
    let info = unsafe {
        let mut info: sys::nvmlGpuFabricInfo_t = std::mem::zeroed();
        nvml_try(call(device.handle(), &raw mut info))?;
        info
    };
    Ok(match (u32::from(info.state), nvml_try(info.status)) {
        (sys::NVML_GPU_FABRIC_STATE_NOT_STARTED, _) => Some("has not started".to_owned()),
        (sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS, _) => Some("is in progress".to_owned()),
        (sys::NVML_GPU_FABRIC_STATE_COMPLETED, Err(error)) if !matches!(error, NvmlError::NotSupported) => {
            Some(format!("failed: {error}"))
        }
        _ => None,
    })
}
