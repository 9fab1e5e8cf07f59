//! Keeps one user's flood of records from rolling everybody else's away.
#![forbid(unsafe_code)]

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    time::{Duration, SystemTime},
};

use serde::Deserialize;

const LONGEST_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Deserialize)]
struct Heading {
    time: String,
    uid: u32,
    source: String,
}

impl Heading {
    /// What root found is about the node, whoever's job it was.
    fn owner(&self) -> u32 {
        if self.source == "root" { 0 } else { self.uid }
    }

    fn is_recent(&self) -> bool {
        let written = humantime::parse_rfc3339(&self.time).unwrap_or(SystemTime::UNIX_EPOCH);
        written.elapsed().is_ok_and(|age| age < LONGEST_KEPT)
    }
}

fn records_in(path: &Path) -> impl Iterator<Item = (Heading, Vec<u8>)> {
    let lines = File::open(path)
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(|line| Some((serde_json::from_slice(&line).ok()?, line)))
}

/// The lines of `oldest`, a file that is about to be deleted, that go on into the next file.
///
/// They are the last month's records of those users who have the least in it and in `newer`, as
/// long as they fit in `room` bytes.
pub fn carried_over(oldest: &Path, newer: &Path, mut room: u64) -> Vec<u8> {
    let mut bytes_of: HashMap<u32, u64> = HashMap::new();
    for (heading, line) in records_in(oldest).chain(records_in(newer)) {
        *bytes_of.entry(heading.owner()).or_default() += line.len() as u64 + 1;
    }
    let mut owners: Vec<(u64, u32)> = bytes_of
        .into_iter()
        .map(|(owner, bytes)| (bytes, owner))
        .collect();
    owners.sort_unstable();
    let mut spared = Vec::new();
    for (bytes, owner) in owners {
        let Some(left) = room.checked_sub(bytes) else {
            break;
        };
        room = left;
        spared.push(owner);
    }

    let mut carried = Vec::new();
    for (heading, line) in records_in(oldest) {
        if spared.contains(&heading.owner()) && heading.is_recent() {
            carried.extend(line);
            carried.push(b'\n');
        }
    }
    carried
}
