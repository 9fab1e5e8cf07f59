//! The part that makes a real `cuInit`. It creates no context, so it takes no GPU memory.

use std::{
    ffi::{CStr, c_char, c_int},
    io, ptr,
};

use libloading::Library;
use nix::unistd::geteuid;
use wire::{cuda::Listing, protocol::Stream};

use crate::private_dev::PrivateDev;

enum Refusal {
    NotLoaded(libloading::Error),
    /// The call, and CUDA's number for its error.
    Failed(&'static str, c_int),
}

impl From<libloading::Error> for Refusal {
    fn from(error: libloading::Error) -> Self {
        Self::NotLoaded(error)
    }
}

pub fn part() -> io::Result<()> {
    let (parent, ()) = Stream::to_parent().map_err(io::Error::other)?;
    // Root's libcuda would reset the mode of the machine's device nodes.
    if geteuid().is_root()
        && let Ok(private_dev) = PrivateDev::prepare()
    {
        private_dev.fill(&host::devices::scan().reachable())?;
    }
    parent.answer(&list_devices());
    Ok(())
}

fn list_devices() -> Listing {
    // SAFETY: loading the driver's library is what the job is about to do.
    let cuda = match unsafe { Library::new("libcuda.so.1") } {
        // It starts threads that outlive these calls.
        Ok(library) => Box::leak(Box::new(library)),
        Err(error) => {
            return Listing::Refused {
                status: None,
                cause: error.to_string(),
            };
        }
    };
    match addresses(cuda) {
        Ok(addresses) => Listing::Found(addresses),
        Err(Refusal::NotLoaded(error)) => Listing::Refused {
            status: None,
            cause: error.to_string(),
        },
        Err(Refusal::Failed(call, status)) => {
            let name = error_name(cuda, status)
                .map(|name| format!(" ({name})"))
                .unwrap_or_default();
            Listing::Refused {
                status: Some(status),
                cause: format!("{call} failed with error {status}{name}"),
            }
        }
    }
}

fn checked(call: &'static str, status: c_int) -> Result<(), Refusal> {
    if status == 0 {
        Ok(())
    } else {
        Err(Refusal::Failed(call, status))
    }
}

fn addresses(cuda: &Library) -> Result<Vec<String>, Refusal> {
    let mut addresses = Vec::new();
    // SAFETY: the signatures are those of cuda.h, and the length is within the buffer.
    unsafe {
        checked(
            "cuInit",
            cuda.get::<unsafe extern "C" fn(u32) -> c_int>(b"cuInit")?(0),
        )?;
        let count_of =
            cuda.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount")?;
        let device_at =
            cuda.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet")?;
        let address_of = cuda
            .get::<unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int>(b"cuDeviceGetPCIBusId")?;
        let mut count = 0;
        checked("cuDeviceGetCount", count_of(&raw mut count))?;
        for ordinal in 0..count {
            let mut device = 0;
            let mut buffer = [0_u8; 32];
            checked("cuDeviceGet", device_at(&raw mut device, ordinal))?;
            checked(
                "cuDeviceGetPCIBusId",
                address_of(buffer.as_mut_ptr(), 31, device),
            )?;
            addresses.push(
                CStr::from_bytes_until_nul(&buffer)
                    .unwrap_or_default()
                    .to_string_lossy()
                    .to_lowercase(),
            );
        }
    }
    Ok(addresses)
}

fn error_name(cuda: &Library, status: c_int) -> Option<String> {
    let mut name: *const c_char = ptr::null();
    // SAFETY: the signature is that of cuda.h, and it leaves null or a static string.
    unsafe {
        let name_of = cuda
            .get::<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>(b"cuGetErrorName")
            .ok()?;
        name_of(status, &raw mut name);
        Some(
            CStr::from_ptr(name.as_ref()?)
                .to_string_lossy()
                .into_owned(),
        )
    }
}
