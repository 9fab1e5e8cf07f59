//! System calls that go straight to the kernel, for a child that still shares its parent's memory.
//!
//! Such a child must stay out of libc. Its functions write the parent's `errno`, and a preloaded
//! library can replace them with code that takes the parent's locks.

use std::ffi::c_long;

/// The call's result, or its error number.
///
/// # Safety
/// The arguments must be those that the kernel expects for `number`.
pub unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize, i32> {
    let mut arguments = [0; 6];
    for (slot, value) in arguments.iter_mut().zip(given) {
        *slot = value;
    }
    // SAFETY: the caller's promise.
    match unsafe { enter_kernel(number, arguments) } {
        failure @ -4095..0 => Err(-failure as i32),
        result => Ok(result as usize),
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
unsafe fn enter_kernel(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    // SAFETY: the caller's promise.
    unsafe { syscalls::raw::syscall6(number as usize, a, b, c, d, e, f) as isize }
}

/// On other processors, the `syscalls` crate needs a nightly compiler.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
unsafe fn enter_kernel(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
        -1 => -(nix::errno::Errno::last_raw() as isize),
        result => result as isize,
    }
}
