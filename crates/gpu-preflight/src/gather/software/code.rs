//! The GPU code in an ELF file.

use std::io;

use crate::{
    gather::elf::Elf,
    model::{
        compatibility::{self, Target},
        software::Release,
    },
};

const MAGIC: u64 = 0xBA55_ED50;
/// Each costs a read. Beyond this many, the code is left unknown.
const MOST_ENTRIES: usize = 4000;
const LARGEST_RODATA: u64 = 4 << 20;

/// A little-endian number.
fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    bytes[at..at + size].iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// What its fat binaries hold, and the CUDA that wrote their PTX. No code if the layout is not the known one.
pub fn in_fatbins(elf: &mut Elf) -> io::Result<(Vec<Target>, Option<Release>)> {
    let (mut code, mut ptx_version, mut entries) = (Vec::new(), 0, 0..MOST_ENTRIES);
    let (mut at, size) = elf.section(".nv_fatbin")?.unwrap_or_default();
    let end = at.saturating_add(size);
    while at.saturating_add(16) <= end {
        let header = elf.bytes_at(at, 16)?;
        let is_padding = number(&header, 0, 8) == 0;
        if entries.next().is_none() || !(is_padding || number(&header, 0, 4) == MAGIC) {
            return Ok((Vec::new(), None));
        }
        at += number(&header, 6, 2).max(8);
        let body_end = if is_padding { at } else { at.saturating_add(number(&header, 8, 8)).min(end) };
        while at.saturating_add(48) <= body_end {
            let entry = elf.bytes_at(at, 48)?;
            let kind = number(&entry, 0, 2);
            if entries.next().is_none() || !matches!(kind, 1 | 2) {
                return Ok((Vec::new(), None));
            }
            let flags = [(0x10_0000, 'a'), (0x20_0000, 'f')];
            let suffix = flags.iter().find(|(flag, _)| number(&entry, 40, 8) & flag != 0).map(|(_, suffix)| *suffix);
            code.push(Target { ptx: kind == 1, number: number(&entry, 28, 4) as u32, suffix });
            ptx_version = ptx_version.max(if kind == 1 { number(&entry, 26, 2) as u32 } else { 0 });
            at = at.saturating_add(number(&entry, 4, 4)).saturating_add(number(&entry, 8, 8));
        }
        at = body_end.max(at).checked_next_multiple_of(8).unwrap_or(end);
    }
    Ok((code, compatibility::release_of_ptx(ptx_version)))
}

/// The list that `torch.cuda.get_arch_list` gives. It is a string in libtorch_python, which may follow other text.
pub fn in_torch(elf: &mut Elf) -> io::Result<Vec<Target>> {
    let (offset, size) = elf.section(".rodata")?.unwrap_or_default();
    let data = elf.bytes_at(offset, size.min(LARGEST_RODATA) as usize)?;
    let list = |at: usize| -> Option<Vec<Target>> {
        let rest = &data[at..data.len().min(at + 1000)];
        str::from_utf8(&rest[..memchr::memchr(0, rest)?]).ok()?.split(' ').map(Target::parse).collect()
    };
    Ok(memchr::memmem::find_iter(&data, b"sm_").filter_map(list).max_by_key(Vec::len).unwrap_or_default())
}
