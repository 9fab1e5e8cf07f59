//! Tells gzip and UTF-16 by their first bytes, since neither stdin nor a rotated file has a telling name.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

const OTHER_FORMATS: [(&[u8], &str); 4] = [
    (b"\xfd7zXZ", "compressed with xz; pipe it through `xzcat`"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstdcat`"),
    (b"BZh", "compressed with bzip2; pipe it through `bzcat`"),
    (b"LPKSHHRH", "a binary journal; pipe it through `journalctl --file`"),
];

/// The first bytes, and a reader that still starts with them.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    source.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

pub fn text<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (mut start, mut source) = peek(source)?;
    if start.starts_with(b"\x1f\x8b") {
        (start, source) = peek(MultiGzDecoder::new(source))?;
    }
    if let Some((_, advice)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(format!("it is {advice}")));
    }
    let unit = match start.as_slice() {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(source),
    };
    Ok(Box::new(Utf16 { source: BufReader::new(source), unit, decoded: Cursor::default() }))
}

struct Utf16<R> {
    source: BufReader<R>,
    unit: fn([u8; 2]) -> u16,
    decoded: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut units: Vec<u16> = Vec::new();
            let is_half = |unit: &u16| (0xd800..0xdc00).contains(unit);
            while (units.len() < 4096 || (units.len() == 4096 && is_half(&units[4095])))
                && !self.source.fill_buf()?.is_empty()
            {
                let mut pair = [0; 2];
                self.source.read_exact(&mut pair)?;
                units.push((self.unit)(pair));
            }
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(buffer)
    }
}
