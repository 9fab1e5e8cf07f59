//! The release of a CUDA runtime that is linked into a program, as nvcc does by default.

use std::io;

use memchr::memmem;
use preflight_core::model::{compatibility::RUNTIME_NAMES, software::Release};

use crate::elf::Elf;

/// The runtime imports all of these from libc, and few other programs do. They spare the rest a
/// search.
const IMPORTS: [&[u8]; 3] = [b"dlvsym\0", b"mkfifo\0", b"shm_open\0"];
/// Its text for error 35. A program that only has a table of CUDA's names lacks it.
const OWN_TEXT: &str = "CUDA driver version is insufficient for CUDA runtime version";
/// How much is searched at each end of `.rodata`, which can have hundreds of megabytes. Linkers put
/// the runtime's strings with those of the first object, or else in the order of the objects, where
/// the runtime comes last.
const WINDOW: u64 = 1 << 20;

/// A runtime that is newer than the table counts as the table's newest, whose driver it needs at
/// least.
pub fn linked_in(elf: &mut Elf) -> io::Result<Option<Release>> {
    let Some((offset, size)) = elf.section(".rodata")? else {
        return Ok(None);
    };
    if elf.section(".dynstr")?.is_none() || elf.section_holds(".dynstr", IMPORTS)?.contains(&false)
    {
        return Ok(None);
    }
    let strings = if size <= 2 * WINDOW {
        elf.bytes_at(offset, size as usize)?
    } else {
        let last = offset.saturating_add(size - WINDOW);
        [
            elf.bytes_at(offset, WINDOW as usize)?,
            elf.bytes_at(last, WINDOW as usize)?,
        ]
        .concat()
    };
    let holds = |text: &str| memmem::find(&strings, text.as_bytes()).is_some();
    if !holds(OWN_TEXT) {
        return Ok(None);
    }
    let newest = RUNTIME_NAMES
        .iter()
        .find(|(_, names)| names.iter().all(|name| holds(name)));
    Ok(newest.map(|(major, _)| Release(*major, None)))
}
