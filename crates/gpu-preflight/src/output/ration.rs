//! Caps a node's annotations, since each write takes the controller's job lock.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use super::file::open_locked;

const PER_MINUTE: usize = 60;
const PER_ARRAY: usize = 16;
const REMEMBERED: usize = 1000;

/// Takes one annotation from the node's allowance, which `ledger` keeps. False if there is none left.
pub fn take(ledger: &Path, array: Option<u32>, now: u64) -> io::Result<bool> {
    let mut file = open_locked(ledger)?;
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let entry =
        |line: &str| line.split_once(' ').and_then(|(time, array)| Some((time.parse().ok()?, array.parse().ok()?)));
    let mut past: Vec<(u64, u32)> = text.lines().filter_map(entry).collect();

    let recent = past.iter().filter(|(time, _)| time.abs_diff(now) < 60).count();
    let of_array = past.iter().filter(|(_, other)| Some(*other) == array).count();
    if recent >= PER_MINUTE || of_array >= PER_ARRAY {
        return Ok(false);
    }
    past.push((now, array.unwrap_or(0)));
    let kept = past.iter().skip(past.len().saturating_sub(REMEMBERED));
    file.set_len(0)?;
    file.write_all(kept.map(|(time, array)| format!("{time} {array}\n")).collect::<String>().as_bytes())?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_and_a_minute_each_have_a_cap() {
        let folder = tempfile::tempdir().unwrap();
        let granted =
            |array, now| (0..100).filter(|_| take(&folder.path().join("ledger"), array, now).unwrap()).count();
        assert_eq!(granted(Some(7), 1000), PER_ARRAY);
        assert_eq!(granted(None, 1000), PER_MINUTE - PER_ARRAY);
        assert_eq!(granted(Some(7), 1060), 0);
        assert_eq!(granted(None, 1060), PER_MINUTE);
    }
}
