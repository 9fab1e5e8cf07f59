//! Fills in `plugin_version` as the library loads, so that one build fits every known Slurm release.
//!
//! Slurm reads the symbol after `dlopen` returns, and refuses a plugin that names another release than its own.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::spank::sys::SLURM_VERSION_NUMBER;

#[unsafe(export_name = "plugin_version")]
static VERSION: AtomicU32 = AtomicU32::new(SLURM_VERSION_NUMBER);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = match_host;

extern "C" fn match_host() {
    if cfg!(not(feature = "no-version-matching")) {
        VERSION.store(wire::release::declared(SLURM_VERSION_NUMBER, host_api()), Ordering::SeqCst);
    }
}

fn host_api() -> Option<u32> {
    // SAFETY: dlsym gives null or that function, which takes nothing and returns a long in every release.
    let function: Option<extern "C" fn() -> libc::c_long> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"slurm_api_version".as_ptr())) };
    function.and_then(|function| function().try_into().ok())
}
