//! A real `cuInit`, in a child that has the job's environment and can be abandoned.

use std::{
    ffi::{CStr, c_char, c_int},
    path::Path,
    time::Duration,
};

use libloading::Library;
use nix::{sys::signal::SIGKILL, unistd::geteuid};
use serde::{Deserialize, Serialize};
use wire::child::{Failure, Program};

use super::{devices, private_dev::PrivateDev};
use crate::model::{environment::Environment, program::CudaTrial};

/// Libraries print too, so the answer is marked.
pub const MARK: &str = "gpu-preflight trial: ";

/// Why CUDA listed no device.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    /// CUDA's own number, if a call of it returned.
    pub status: Option<c_int>,
    text: String,
}

impl From<libloading::Error> for Refusal {
    fn from(error: libloading::Error) -> Self {
        Self { status: None, text: error.to_string() }
    }
}

/// The PCI addresses of the devices, in CUDA's order.
pub type Listing = Result<Vec<String>, Refusal>;

/// For `deep`.
pub fn trial(environment: &Environment, limit: Duration) -> Result<CudaTrial, String> {
    Ok(match list_devices(environment, limit)? {
        Ok(addresses) => CudaTrial::Found(addresses),
        Err(refusal) => CudaTrial::Failed(refusal.text),
    })
}

/// An error says why the child gave no answer.
pub fn list_devices(environment: &Environment, limit: Duration) -> Result<Listing, String> {
    let child = Program::new(Path::new("/proc/self/exe"), &["part", "cuda"]);
    let child = environment.pairs().fold(child, |child, (name, value)| child.variable(name, value));
    let answer =
        |output: &[u8]| serde_json::from_str(String::from_utf8_lossy(output).split_once(MARK)?.1.lines().next()?).ok();
    match child.run(limit, |output| answer(output).is_some()) {
        Ok(output) => answer(&output).ok_or_else(|| "the trial of cuInit gave no answer".to_owned()),
        Err(Failure::Killed(signal)) if signal != SIGKILL => {
            Ok(Err(Refusal { status: None, text: format!("cuInit crashed with {signal}") }))
        }
        // What it printed may come from any library that the job preloads, and so stays out of the record.
        Err(Failure::Exited(status, _)) => Err(format!("the trial of cuInit {}", Failure::Exited(status, Vec::new()))),
        Err(failure) => Err(format!("the trial of cuInit {failure}")),
    }
}

/// What the child does. It creates no context, so it takes no GPU memory.
pub fn list_in_this_process() -> Result<Listing, String> {
    // Root's libcuda would reset the mode of the machine's device nodes.
    if geteuid().is_root()
        && let Ok(private_dev) = PrivateDev::prepare()
    {
        private_dev.fill(&devices::scan().reachable()).map_err(|error| format!("no private /dev: {error}"))?;
    }
    // SAFETY: loading the driver's library is what the job is about to do, and the signatures are those of cuda.h.
    Ok(unsafe { ask_libcuda() })
}

unsafe fn ask_libcuda() -> Listing {
    // SAFETY: see the caller. The library is leaked, since it starts threads that outlive these calls.
    unsafe {
        let cuda = Box::leak(Box::new(Library::new("libcuda.so.1")?));
        let init = cuda.get::<unsafe extern "C" fn(u32) -> c_int>(b"cuInit")?;
        let checked = |call: &str, status: c_int| {
            if status == 0 {
                return Ok(());
            }
            let mut name: *const c_char = std::ptr::null();
            if let Ok(name_of) = cuda.get::<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>(b"cuGetErrorName")
            {
                name_of(status, &raw mut name);
            }
            let name = name.as_ref().map(|first| format!(" ({})", CStr::from_ptr(first).to_string_lossy()));
            let text = format!("{call} failed with error {status}{}", name.unwrap_or_default());
            Err(Refusal { status: Some(status), text })
        };
        checked("cuInit", init(0))?;

        let count_of = cuda.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount")?;
        let device_at = cuda.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet")?;
        let address_of = cuda.get::<unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int>(b"cuDeviceGetPCIBusId")?;
        let mut count = 0;
        checked("cuDeviceGetCount", count_of(&raw mut count))?;
        let address = |ordinal: c_int| {
            let (mut device, mut buffer) = (0, [0_u8; 32]);
            checked("cuDeviceGet", device_at(&raw mut device, ordinal))?;
            checked("cuDeviceGetPCIBusId", address_of(buffer.as_mut_ptr(), 31, device))?;
            Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().to_lowercase())
        };
        (0..count).map(address).collect()
    }
}
