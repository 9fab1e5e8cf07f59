//! What one line of a log holds. A record that another program's line quotes is not a record.

use std::borrow::Cow;

use serde_json::Value;

use crate::report::totals::entry::Entry;

const TAG: &str = "gpu-preflight";
/// What etc/rsyslog.conf makes of the tag if root was not the sender.
const USERS_TAG: &str = "gpu-preflight-user";
/// Quotes inside a record's text are escaped, so this occurs only at its start.
const START: &str = "{\"schema\":";

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every item is a record, and none is stored"
)]
pub enum Item<'a> {
    Record(Entry<'a>),
    /// A line of ours that is not meant as a record.
    Plain(&'a str),
    Damaged,
    Other,
}

pub fn read(line: &[u8], take: &mut dyn FnMut(Item)) {
    let line = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
    // A crash leaves zeroes where the last lines were.
    if line.starts_with('\0') {
        take(Item::Damaged);
    }
    let line = trimmed(&line);
    // pdsh and grep put a name and a colon first.
    let named = line.split_once(':').filter(|(name, rest)| {
        !name.contains([' ', '{', '"']) && !rest.starts_with(|next: char| next.is_ascii_digit())
    });
    if line.starts_with("check-incomplete: ") {
        return take(Item::Plain(line));
    }
    let line = named.map_or(line, |(_, rest)| rest.trim_start());
    if line.starts_with('{') {
        return json(line, take);
    }
    match tagged(line) {
        Some((tag @ (TAG | USERS_TAG), message)) => ours(message, tag == TAG, take),
        // A piece of a record, or records in another layout.
        None if (line.ends_with('}') && line.contains("\",\""))
            || line.ends_with("]}")
            || line.contains("\"findings\":") =>
        {
            take(Item::Damaged)
        }
        _ if line.is_empty() => {}
        _ => take(Item::Other),
    }
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|edge: char| {
        edge.is_whitespace() || matches!(edge, '\0' | '\u{feff}' | '\u{1a}')
    })
}

/// The program and the message of a line from syslog or the journal.
fn tagged(line: &str) -> Option<(&str, &str)> {
    if line.starts_with('<') && line.split(' ').next()?.ends_with(">1") {
        // RFC 5424: version, time, host, program, pid, message id, structured data.
        let mut fields = line.splitn(7, ' ');
        let (program, rest) = (fields.nth(3)?, fields.nth(2)?);
        return Some((
            program,
            trimmed(
                rest.strip_prefix('-')
                    .or_else(|| Some(rest.split_once("] ")?.1))?,
            ),
        ));
    }
    let (header, message) = line
        .split_once(": ")
        .filter(|(header, _)| !header.contains('"'))?;
    Some((
        header.rsplit([' ', '>']).next()?.split('[').next()?,
        trimmed(message),
    ))
}

fn json(text: &str, take: &mut dyn FnMut(Item)) {
    if let Ok(entry) = serde_json::from_str(text) {
        return take(Item::Record(entry));
    }
    match serde_json::from_str::<Value>(text) {
        Ok(fields) if fields["SYSLOG_IDENTIFIER"] == TAG => journal(&fields, take),
        Ok(fields) if fields.get("findings").is_none() && !text.starts_with(START) => {
            take(Item::Other)
        }
        Ok(_) => take(Item::Damaged),
        Err(_) => joined(text, take),
    }
}

/// A line that was cut short has the next record joined to it.
fn joined(text: &str, take: &mut dyn FnMut(Item)) {
    let mut rest = text;
    while !rest.is_empty() {
        let (before, piece) = rest.split_at(rest.rfind(START).unwrap_or(0));
        match serde_json::from_str(piece) {
            Ok(entry) => take(Item::Record(entry)),
            Err(_) => take(Item::Damaged),
        }
        rest = before;
    }
}

/// One line of `journalctl -o json`, which also tells who sent it.
fn journal(fields: &Value, take: &mut dyn FnMut(Item)) {
    // Without --all, a long message is null.
    let Some(message) = fields["MESSAGE"].as_str() else {
        return take(Item::Damaged);
    };
    ours(
        message,
        fields["_UID"].as_str().is_none_or(|uid| uid == "0"),
        take,
    );
}

/// A message under our tag.
fn ours(message: &str, may_be_roots: bool, take: &mut dyn FnMut(Item)) {
    if !message.starts_with('{') {
        return take(Item::Plain(message));
    }
    json(message, &mut |mut item| {
        if let Item::Record(entry) = &mut item
            && !may_be_roots
            && entry.by_root()
        {
            entry.source = None;
        }
        take(item);
    });
}
