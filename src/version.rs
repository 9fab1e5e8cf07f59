//! Fills in `plugin_version` as the library loads, so that one build fits every known Slurm
//! release.
//!
//! Slurm reads the symbol after `dlopen` returns, and refuses a plugin that names another release
//! than its own.

use std::sync::atomic::{AtomicU32, Ordering};

use wire::release::KNOWN;

use crate::spank::sys::SLURM_VERSION_NUMBER;

#[unsafe(export_name = "plugin_version")]
static VERSION: AtomicU32 = AtomicU32::new(SLURM_VERSION_NUMBER);

/// For `audit`, which reads it from the file: the version of the headers, then each release that
/// can be matched.
#[unsafe(export_name = "gpu_preflight_releases")]
#[unsafe(link_section = ".gpu_preflight.releases")]
static RELEASES: [u32; 1 + KNOWN.len()] = {
    let mut numbers = [0; 1 + KNOWN.len()];
    numbers[0] = SLURM_VERSION_NUMBER;
    let mut index = 0;
    while cfg!(not(feature = "no-version-matching")) && index < KNOWN.len() {
        let (_, (year, month)) = KNOWN[index];
        index += 1;
        numbers[index] = year << 16 | month << 8;
    }
    numbers
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = match_host;

extern "C" fn match_host() {
    if cfg!(not(feature = "no-version-matching")) {
        VERSION.store(
            wire::release::declared(SLURM_VERSION_NUMBER, host_api()),
            Ordering::SeqCst,
        );
    }
}

fn host_api() -> Option<u32> {
    // SAFETY: dlsym gives null or that function, which takes nothing and returns a long in every
    // release.
    let function: Option<extern "C" fn() -> libc::c_long> = unsafe {
        std::mem::transmute(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"slurm_api_version".as_ptr(),
        ))
    };
    function.and_then(|function| function().try_into().ok())
}
