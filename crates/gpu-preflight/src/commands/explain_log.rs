//! `explain --log`: the known error lines in a job's output, and their likely causes. It reads
//! nothing else, so it gives the same answer on every machine.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
};

use memchr::{memchr_iter, memrchr2};
use preflight_core::failure::{
    lines::{Hit, Matcher, REACH, Weight},
    symptom::Symptom,
};
use wire::text::printable;

use super::{Status, print};
use crate::report::logs::decode;

const CHUNK: u64 = 1 << 20;
const MOST_CAUSES: usize = 6;

/// The lines that show one symptom.
struct Sighting {
    /// The last of the weightiest.
    hit: Hit,
    line: usize,
    count: u64,
}

pub fn run(path: &Path) -> Status {
    let source: io::Result<Box<dyn Read>> = if path == "-" {
        decode::text(io::stdin())
    } else {
        File::open(path).and_then(decode::text)
    };
    let sightings = source
        .and_then(scan)
        .map_err(|error| format!("{}: {error}", path.display()))?;
    if sightings.is_empty() {
        return print("No known GPU, MPI or environment error is in this output.\n")
            .map(|()| false);
    }
    let mut text: String = sightings.values().map(describe).collect();
    text += "Only the node can tell which cause it was: run `gpu-preflight check -- CMD` in such a job.\n\
             `gpu-preflight explain CODE` gives each one's cure.\n";
    print(&text).map(|()| true)
}

fn scan(mut source: impl Read) -> io::Result<BTreeMap<Symptom, Sighting>> {
    let matcher = Matcher::for_whole_log();
    let mut sightings: BTreeMap<Symptom, Sighting> = BTreeMap::new();
    let mut buffer = Vec::new();
    let mut line = 1;
    loop {
        let is_last = source.by_ref().take(CHUNK).read_to_end(&mut buffer)? == 0;
        // An unfinished line is searched again with the next chunk. Of an endless one, its end is.
        let unfinished = memrchr2(b'\n', b'\r', &buffer).map_or(0, |at| at + 1);
        let is_endless = buffer.len() - unfinished > 2 * REACH;
        let whole = if is_last || is_endless {
            buffer.len()
        } else {
            unfinished
        };

        let mut counted = 0;
        for hit in matcher.hits(&buffer[..whole]) {
            line += memchr_iter(b'\n', &buffer[counted..hit.place.start]).count();
            counted = hit.place.start;
            if !hit.symptom.tells_by_itself() {
                continue;
            }
            let sighting = sightings.entry(hit.symptom).or_insert_with(|| Sighting {
                hit: hit.clone(),
                line,
                count: 0,
            });
            sighting.count += 1;
            if hit.weight >= sighting.hit.weight {
                (sighting.hit, sighting.line) = (hit, line);
            }
        }
        line += memchr_iter(b'\n', &buffer[counted..whole]).count();
        if is_last {
            return Ok(sightings);
        }
        buffer.drain(..if is_endless { whole - REACH } else { whole });
    }
}

fn describe(Sighting { hit, line, count }: &Sighting) -> String {
    let others = if *count > 1 {
        format!(" (and {} more)", count - 1)
    } else {
        String::new()
    };
    let shown: String = anstream::adapter::strip_str(hit.line.for_lookup()).collect();
    let mut text = format!(
        "line {line}{others}: {}\n  means: {}\n",
        printable(shown.trim(), 300),
        hit.symptom.meaning()
    );
    if hit.weight <= Weight::Warning {
        text += "  note: a program can go on after this line\n";
    }
    let causes = hit.symptom.causes();
    let (likeliest, rest) = causes.split_at(causes.len().min(MOST_CAUSES));
    for code in likeliest {
        text += &format!("  likely: {code}: {}\n", code.summary());
    }
    if !rest.is_empty() {
        let names: Vec<&str> = rest.iter().map(|code| code.name()).collect();
        text += &format!("  or else: {}\n", names.join(", "));
    }
    text + "\n"
}
