//! Tells gzip by its first bytes, since neither stdin nor a rotated file has a telling name.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

const OTHER_FORMATS: [(&[u8], &str); 4] = [
    (b"\xfd7zXZ", "compressed with xz; pipe it through `xzcat`"),
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd; pipe it through `zstdcat`",
    ),
    (b"BZh", "compressed with bzip2; pipe it through `bzcat`"),
    (
        b"LPKSHHRH",
        "a binary journal; pipe it through `journalctl --file`",
    ),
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
    if let Some((_, advice)) = OTHER_FORMATS
        .iter()
        .find(|(magic, _)| start.starts_with(magic))
    {
        return Err(io::Error::other(format!("it is {advice}")));
    }
    Ok(Box::new(wire::file::decoded(source)))
}
