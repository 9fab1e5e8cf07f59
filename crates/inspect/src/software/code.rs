//! The GPU code in an ELF file.

use std::{io, ops::Range};

use preflight_core::model::compatibility::Target;

use crate::elf::Elf;

const MAGIC: u64 = 0xBA55_ED50;
/// Each costs a read. Beyond this many, the code is left unknown.
const MOST_ENTRIES: usize = 4000;
const LARGEST_RODATA: u64 = 4 << 20;
const CONTAINER_HEADER: u64 = 16;
/// The part of an entry's header that every release has.
const ENTRY_HEADER: u64 = 48;
const PTX: u64 = 1;
const CUBIN: u64 = 2;
/// A cubin without kernels has under 2 kB.
const LARGEST_EMPTY_CUBIN: u64 = 4096;

/// A little-endian number.
fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    bytes[at..at + size]
        .iter()
        .rev()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// What its fat binaries hold. Nothing if the layout is not the known one.
pub fn in_fatbins(elf: &mut Elf) -> io::Result<Vec<Target>> {
    let (mut at, size) = elf.section(".nv_fatbin")?.unwrap_or_default();
    let end = at.saturating_add(size);
    let mut code = Vec::new();
    let mut budget = 0..MOST_ENTRIES;
    while at.saturating_add(CONTAINER_HEADER) <= end {
        let header = elf.bytes_at(at, CONTAINER_HEADER as usize)?;
        if budget.next().is_none() {
            return Ok(Vec::new());
        }
        let is_padding = number(&header, 0, 8) == 0;
        if is_padding {
            at += 8;
            continue;
        }
        if number(&header, 0, 4) != MAGIC {
            return Ok(Vec::new());
        }
        let body = at + number(&header, 6, 2).max(8);
        let body_end = body.saturating_add(number(&header, 8, 8)).min(end);
        let Some(targets) = in_container(elf, body..body_end, &mut budget)? else {
            return Ok(Vec::new());
        };
        code.extend(targets);
        at = body_end
            .max(body)
            .checked_next_multiple_of(8)
            .unwrap_or(end);
    }
    Ok(code)
}

/// One source file's code, in each form that it was compiled to. `None` if that cannot be told.
fn in_container(
    elf: &Elf,
    body: Range<u64>,
    budget: &mut Range<usize>,
) -> io::Result<Option<Vec<Target>>> {
    let mut code = Vec::new();
    let mut has_kernels = None;
    let mut at = body.start;
    while at.saturating_add(ENTRY_HEADER) <= body.end {
        let entry = elf.bytes_at(at, ENTRY_HEADER as usize)?;
        let kind = number(&entry, 0, 2);
        if budget.next().is_none() || !matches!(kind, PTX | CUBIN) {
            return Ok(None);
        }
        let (payload, size) = (
            at.saturating_add(number(&entry, 4, 4)),
            number(&entry, 8, 8),
        );
        if kind == CUBIN && has_kernels != Some(true) {
            has_kernels = Some(!is_empty_cubin(elf, payload, size)?);
        }
        code.push(target(&entry));
        at = payload.saturating_add(size);
    }
    // nvcc adds empty code for each file without kernels, and again when it links, by default for
    // an old GPU.
    if has_kernels == Some(false) {
        code.clear();
    }
    Ok(Some(code))
}

fn target(entry: &[u8]) -> Target {
    let ptx = number(entry, 0, 2) == PTX;
    let flags = number(entry, 40, 8);
    let suffixes = [(0x10_0000, 'a'), (0x20_0000, 'f')];
    Target {
        ptx,
        number: number(entry, 28, 4) as u32,
        suffix: suffixes
            .iter()
            .find(|(flag, _)| flags & flag != 0)
            .map(|(_, suffix)| *suffix),
        ptx_version: ptx.then(|| (number(entry, 26, 2) as u32, number(entry, 24, 2) as u32)),
    }
}

/// Each kernel has a section `.text.NAME`. A compressed cubin is taken to have some.
fn is_empty_cubin(elf: &Elf, at: u64, size: u64) -> io::Result<bool> {
    if size > LARGEST_EMPTY_CUBIN {
        return Ok(false);
    }
    let cubin = elf.bytes_at(at, size as usize)?;
    Ok(cubin.starts_with(b"\x7fELF") && memchr::memmem::find(&cubin, b".text.").is_none())
}

/// The list that `torch.cuda.get_arch_list` gives. It is a string in libtorch_python, which may
/// follow other text.
pub fn in_torch(elf: &mut Elf) -> io::Result<Vec<Target>> {
    let (offset, size) = elf.section(".rodata")?.unwrap_or_default();
    let data = elf.bytes_at(offset, size.min(LARGEST_RODATA) as usize)?;
    let list = |at: usize| -> Option<Vec<Target>> {
        let rest = &data[at..data.len().min(at + 1000)];
        str::from_utf8(&rest[..memchr::memchr(0, rest)?])
            .ok()?
            .split(' ')
            .map(Target::parse)
            .collect()
    };
    Ok(memchr::memmem::find_iter(&data, b"sm_")
        .filter_map(list)
        .max_by_key(Vec::len)
        .unwrap_or_default())
}
