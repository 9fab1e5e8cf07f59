//! glibc's ld.so.cache, which maps library names to paths.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER: usize = 48;
const ENTRY: usize = 24;
/// Before glibc 2.32, the same entries came first in an older format.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const OLD_HEADER: usize = 16;
const OLD_ENTRY: usize = 12;

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn current_format(cache: &[u8]) -> Option<&[u8]> {
    let mut start = 0;
    if cache.starts_with(OLD_MAGIC) {
        start = number(cache, 12)?
            .checked_mul(OLD_ENTRY)?
            .checked_add(OLD_HEADER)?
            .checked_next_multiple_of(8)?;
    }
    cache.get(start..).filter(|cache| cache.starts_with(MAGIC))
}

/// The paths that `cache` has for `name`, for every architecture, in its order. A damaged cache has
/// none.
pub fn paths<'a>(cache: &'a [u8], name: &OsStr) -> Vec<&'a Path> {
    let cache = current_format(cache).unwrap_or_default();
    let string = |entry: &[u8], field: usize| {
        let rest = cache.get(number(entry, field)?..)?;
        Some(OsStr::from_bytes(&rest[..memchr::memchr(0, rest)?]))
    };
    let entries = cache
        .get(HEADER..)
        .unwrap_or_default()
        .chunks_exact(ENTRY)
        .take(number(cache, MAGIC.len()).unwrap_or(0));
    entries
        .filter(|entry| string(entry, 4) == Some(name))
        .filter_map(|entry| string(entry, 8))
        .map(Path::new)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    #[test]
    fn both_formats_that_ldconfig_writes_are_read() {
        let folder = tempfile::tempdir().unwrap();
        for format in ["new", "compat"] {
            let file = folder.path().join(format);
            let ldconfig = |flags: &[&str]| {
                Command::new("/sbin/ldconfig")
                    .args(flags)
                    .arg("-C")
                    .arg(&file)
                    .output()
                    .unwrap()
            };
            ldconfig(&["-X", "-i", "-c", format]);
            let listing = String::from_utf8(ldconfig(&["-p"]).stdout).unwrap();
            let listed = listing
                .lines()
                .filter(|line| line.starts_with("\tlibc.so.6 "));
            let expected: Vec<&Path> = listed
                .map(|line| Path::new(line.split_once("=> ").unwrap().1))
                .collect();

            let cache = fs::read(&file).unwrap();
            assert!(!expected.is_empty());
            assert_eq!(paths(&cache, "libc.so.6".as_ref()), expected, "{format}");
            assert!(paths(&cache[..100], "libc.so.6".as_ref()).is_empty());
        }
    }
}
