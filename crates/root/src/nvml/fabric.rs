//! A card's registration with Fabric Manager. CUDA waits for one that is under way, so only one
//! that lasts is a fault.

use std::{
    thread,
    time::{Duration, Instant},
};

use nvml_wrapper::{
    Device, Nvml,
    error::{NvmlError, nvml_sym, nvml_try},
};
use nvml_wrapper_sys::bindings as sys;
use preflight_core::model::health::{GpuHealth, Target};

use super::readings::{Reader, later_reading, reading};

/// How long `cuInit` waits before it fails with 802.
pub const CUDAS_WAIT: Duration = Duration::from_secs(30);
/// For a registration that has outlasted that already, a few minutes ago at most.
pub const SECOND_WAIT: Duration = Duration::from_secs(2);
const BETWEEN_READINGS: Duration = Duration::from_millis(200);

pub fn read(nvml: &Nvml, card: &Device, health: &mut GpuHealth) {
    health.is_registering = false;
    let Some(info) = later_reading(health, "its fabric state", registration(nvml, card)) else {
        return;
    };
    match (u32::from(info.state), nvml_try(info.status)) {
        (sys::NVML_GPU_FABRIC_STATE_NOT_STARTED | sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS, _) => {
            health.is_registering = true;
        }
        (sys::NVML_GPU_FABRIC_STATE_COMPLETED, Err(error))
            if !matches!(error, NvmlError::NotSupported) =>
        {
            health.fabric = Some(format!("failed: {error}"));
            health.fabric_gave_up = true;
        }
        _ => {}
    }
}

/// Reads again until the registration is over. One that is not over within `limit` becomes a fault.
pub fn wait(reader: &Reader, health: &mut GpuHealth, limit: Duration) {
    let whole_card = health
        .card
        .as_ref()
        .map_or(health.target.clone(), Target::of);
    let Some(card) = reading(health, "finding it again", reader.find(&whole_card)) else {
        return;
    };
    let deadline = Instant::now() + limit;
    while health.is_registering && Instant::now() < deadline {
        thread::sleep(BETWEEN_READINGS);
        read(reader.nvml, &card, health);
    }
    if health.is_registering {
        health.is_registering = false;
        health.fabric = Some(format!(
            "was not done within the {} s that CUDA waits",
            CUDAS_WAIT.as_secs()
        ));
    }
}

fn registration(nvml: &Nvml, card: &Device) -> Result<sys::nvmlGpuFabricInfo_t, NvmlError> {
    // The wrapper has no such method, and the sys crate's would panic on a driver that lacks the
    // call.
    let call = nvml_sym(nvml.lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: all zeroes is a valid structure, which NVML fills for a handle that it gave out.
    unsafe {
        let mut info: sys::nvmlGpuFabricInfo_t = std::mem::zeroed();
        nvml_try(call(card.handle(), &raw mut info))?;
        Ok(info)
    }
}
