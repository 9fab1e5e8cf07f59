//! What NVML is asked about one card. The calls only read, and one that fails costs only its own
//! reading.

use std::ffi::c_uint;

use libloading::Library;
use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{ComputeMode, EccCounter, MemoryError},
    enums::device::SampleValue,
    error::{NvmlError, nvml_try},
    structs::device::FieldId,
};
use nvml_wrapper_sys::bindings::{self as sys, field_id};
use preflight_core::model::{
    devices::{Card, GpuId},
    health::{GpuHealth, Target},
};

use super::{fabric, holder};

const MOST_PROCESSES: usize = 1024;

/// What the driver asks for, from branch 565 on, by the values of its recovery action.
const RECOVERY_ACTIONS: [(u64, &str); 4] = [
    (1, "the driver asks for a reset of the GPU"),
    (2, "the driver asks for a reboot of the node"),
    (
        3,
        "the driver asks that all traffic between GPUs be stopped",
    ),
    (4, "the driver asks for a reset once the GPU is idle"),
];

pub struct Reader {
    pub nvml: &'static Nvml,
    /// The same library, for a call that the wrapper leaves out.
    pub library: &'static Library,
}

impl Reader {
    pub fn read(&self, target: &Target) -> GpuHealth {
        let mut health = GpuHealth {
            target: target.clone(),
            ..GpuHealth::default()
        };
        let asked = match self.find(target) {
            Ok(device) => device,
            Err(error) => {
                note_failure(&mut health, "finding it", error);
                return health;
            }
        };
        let parent = if target.is_instance() {
            Some(asked.mig_parent_device())
        } else {
            None
        };
        let parent = match parent.transpose() {
            Ok(parent) => parent,
            Err(error) => {
                note_failure(&mut health, "its parent", error);
                return health;
            }
        };
        let card = parent.as_ref().unwrap_or(&asked);

        match identity(card) {
            Ok(identity) => health.card = Some(identity),
            Err(error) => note_failure(&mut health, "its identity", error),
        }
        health.mig = target.is_instance() || is_in_mig_mode(card, &mut health);
        read_memory(card, &mut health);
        // No check of the card's health rests on it, so a failure to read it leaves no gap.
        let mode = card.compute_mode().unwrap_or(ComputeMode::Default);
        health.is_exclusive = mode == ComputeMode::ExclusiveProcess;
        health.is_prohibited = mode == ComputeMode::Prohibited;
        fabric::read(self.nvml, card, &mut health);
        // On a card that is cut into instances, a neighbour's processes are not in the way.
        if target.is_instance() || !health.mig {
            self.read_holders(&asked, &mut health);
        }
        health
    }

    pub fn find(&self, target: &Target) -> Result<Device<'static>, NvmlError> {
        if let Some(uuid) = &target.uuid {
            return self.nvml.device_by_uuid(uuid.as_str());
        }
        if let Some(address) = &target.address {
            return self.nvml.device_by_pci_bus_id(address.as_str());
        }
        for index in 0..self.nvml.device_count()? {
            let device = self.nvml.device_by_index(index)?;
            if Some(GpuId::from_minor(device.minor_number()?)) == target.minor {
                return Ok(device);
            }
        }
        Err(NvmlError::NotFound)
    }

    fn read_holders(&self, device: &Device, health: &mut GpuHealth) {
        for process in reading(health, "its processes", self.processes(device)).unwrap_or_default()
        {
            let bytes = Some(process.usedGpuMemory).filter(|bytes| *bytes != u64::MAX);
            match holder::identify(process.pid, bytes) {
                Some(holder) => health.holders.push(holder),
                None => health
                    .unknown
                    .push("a process that holds it is not in /proc".to_owned()),
            }
        }
    }

    /// By the first version of the call, which every driver has. Older ones lack the wrapper's
    /// third version, and early releases of 535 changed the structure of the later two.
    fn processes(&self, device: &Device) -> Result<Vec<sys::nvmlProcessInfo_v1_t>, NvmlError> {
        type Call = unsafe extern "C" fn(
            sys::nvmlDevice_t,
            *mut c_uint,
            *mut sys::nvmlProcessInfo_v1_t,
        ) -> sys::nvmlReturn_t;
        let mut processes = vec![
            sys::nvmlProcessInfo_v1_t {
                pid: 0,
                usedGpuMemory: 0
            };
            MOST_PROCESSES
        ];
        let mut count = MOST_PROCESSES as c_uint;
        // SAFETY: that is the call's signature, and NVML writes at most `count` entries.
        unsafe {
            let call = self
                .library
                .get::<Call>(b"nvmlDeviceGetComputeRunningProcesses\0");
            let call = call.map_err(|_| NvmlError::FunctionNotFound)?;
            nvml_try(call(
                device.handle(),
                &raw mut count,
                processes.as_mut_ptr(),
            ))?;
        }
        processes.truncate(count as usize);
        Ok(processes)
    }
}

/// The value, with a failure noted in `health`. A card that lacks the feature, as GeForce lacks
/// ECC, is not at fault.
pub fn reading<T>(
    health: &mut GpuHealth,
    question: &str,
    result: Result<T, NvmlError>,
) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(NvmlError::NotSupported) => {}
        Err(error) => note_failure(health, question, error),
    }
    None
}

/// The same for a feature that came with its call, so that no card of a driver without the call has
/// it.
pub fn later_reading<T>(
    health: &mut GpuHealth,
    question: &str,
    result: Result<T, NvmlError>,
) -> Option<T> {
    match result {
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => None,
        result => reading(health, question, result),
    }
}

fn note_failure(health: &mut GpuHealth, question: &str, error: NvmlError) {
    match error {
        NvmlError::GpuLost => health.lost = Some("NVML reports it as lost".to_owned()),
        NvmlError::ResetRequired => health.needs_reset = Some("NVML demands a reset".to_owned()),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            health
                .unknown
                .push(format!("this driver lacks the call for {question}"));
        }
        error => health
            .unknown
            .push(format!("NVML failed on {question}: {error}")),
    }
}

fn identity(device: &Device) -> Result<Card, NvmlError> {
    let pci = device.pci_info()?;
    Ok(Card {
        address: format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device),
        minor: GpuId::from_minor(device.minor_number()?),
        uuid: device.uuid().ok(),
        model: device.name().ok(),
        capability: device
            .cuda_compute_capability()
            .ok()
            .map(|level| (level.major as u32, level.minor as u32)),
        ..Card::default()
    })
}

fn is_in_mig_mode(device: &Device, health: &mut GpuHealth) -> bool {
    later_reading(health, "its MIG mode", device.mig_mode()).is_some_and(|mode| mode.current != 0)
}

fn read_memory(device: &Device, health: &mut GpuHealth) {
    // The aggregate counter also holds errors that a reset has dealt with.
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    health.uncorrected_errors = reading(health, "its ECC errors", errors).unwrap_or(0);

    let ids = [
        field_id::NVML_FI_DEV_REMAPPED_FAILURE,
        field_id::NVML_FI_DEV_REMAPPED_PENDING,
        field_id::NVML_FI_DEV_RETIRED_PENDING,
        field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    ];
    let Some(fields) = reading(
        health,
        "its remapped rows",
        device.field_values_for(&ids.map(FieldId)),
    ) else {
        return;
    };
    // A card has either rows to remap or pages to retire, and an older driver refuses a field that
    // came after it.
    let [remap_failed, remap_pending, retire_pending, recovery_action] = [0, 1, 2, 3].map(|at| {
        match fields
            .get(at)
            .and_then(|field| field.as_ref().ok()?.value.as_ref().ok())
        {
            Some(SampleValue::U32(value)) => u64::from(*value),
            Some(SampleValue::U64(value)) => *value,
            _ => 0,
        }
    });
    health.remap_failed = remap_failed != 0;
    if remap_pending != 0 || retire_pending != 0 {
        health.needs_reset = Some("bad memory stays in use until a reset".to_owned());
    }
    match RECOVERY_ACTIONS
        .iter()
        .find(|(value, _)| *value == recovery_action)
    {
        Some((_, action)) => health.needs_reset = Some((*action).to_owned()),
        None if recovery_action != 0 => health
            .unknown
            .push(format!("recovery action {recovery_action} is not known")),
        None => {}
    }
}
