//! Lets the first of several processes, and only the first, do a thing. It never waits.

use std::{
    fs::File,
    io,
    num::NonZeroUsize,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use nix::{
    fcntl::posix_fallocate,
    sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous},
};

const SLOTS: usize = 512;
const BYTES: NonZeroUsize = NonZeroUsize::new(SLOTS * size_of::<AtomicU64>()).unwrap();
const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A set of keys in shared memory. A forked child shares it, and `exec` drops it. It is never unmapped.
#[derive(Clone, Copy)]
pub struct Claims(&'static [AtomicU64; SLOTS]);

impl Claims {
    /// Shared with the children of this process.
    pub fn anonymous() -> io::Result<Self> {
        // SAFETY: the mapping is new, zeroed, aligned, as large as the array, and lives as long as the process.
        Ok(Self(unsafe { mmap_anonymous(None, BYTES, READ_WRITE, MapFlags::MAP_SHARED)?.cast().as_ref() }))
    }

    /// Shared with every process that maps `file`, which nobody may shorten.
    pub fn in_file(file: &File) -> io::Result<Self> {
        // On a full file system this fails here, where the first write to the mapping would be a SIGBUS.
        posix_fallocate(file, 0, BYTES.get() as _)?;
        // SAFETY: as above; any bytes are valid atomics, and the file backs the whole mapping.
        Ok(Self(unsafe { mmap(None, BYTES, READ_WRITE, MapFlags::MAP_SHARED, file, 0)?.cast().as_ref() }))
    }

    /// True for the first caller with this key. Once the table is full, false for every new key.
    pub fn claim(&self, key: &str) -> bool {
        let hash = hash(key);
        for slot in self.0 {
            match slot.compare_exchange(0, hash, SeqCst, SeqCst) {
                Ok(_) => return true,
                Err(held) if held == hash => return false,
                Err(_) => {}
            }
        }
        false
    }

    pub fn is_claimed(&self, key: &str) -> bool {
        let hash = hash(key);
        self.0.iter().any(|slot| slot.load(SeqCst) == hash)
    }
}

/// FNV-1a, because builds of different ages share a table, and never 0, which marks a free slot.
fn hash(key: &str) -> u64 {
    key.bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        | 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_of_many_wins_each_key() {
        let file = tempfile::tempfile().unwrap();
        let wins: usize = std::thread::scope(|scope| {
            let race = || {
                let claims = Claims::in_file(&file).unwrap();
                (0..100).filter(|key| claims.claim(&format!("key {key}"))).count()
            };
            let racers: Vec<_> = (0..8).map(|_| scope.spawn(race)).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).sum()
        });
        assert_eq!(wins, 100);
    }

    #[test]
    fn a_full_table_keeps_its_keys_and_grants_no_more() {
        let claims = Claims::anonymous().unwrap();
        assert_eq!((0..2 * SLOTS).filter(|key| claims.claim(&format!("key {key}"))).count(), SLOTS);
        assert!(claims.is_claimed("key 0") && !claims.is_claimed("key 600"));
    }
}
