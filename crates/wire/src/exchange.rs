//! The request that the checker reads and the reply that it writes.
//!
//! Both are `tag=value` fields, each ended by a NUL, between a version field and an end mark. Values are bytes,
//! since environments need not be UTF-8. Unknown tags are skipped, so that either side can be the newer one.
#![forbid(unsafe_code)]

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use crate::{option::Mode, step::Step, text::printable};

const START: &[u8] = b"gpu-preflight=1\0";
const END: &[u8] = b"\0end=\0";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub step: Step,
    /// The task's position among the step's tasks on this node.
    pub local_task: u32,
    /// The check runs from a TaskProlog or Prolog script, and not from the plugin.
    pub task_prolog: bool,
    /// The check is for the `run` command, which wants this mode. Outside a job, the step's job is 0.
    pub run: Option<Mode>,
    /// The checker has been given what a watcher needs.
    pub may_watch: bool,
    /// How long the checker has. It gives up on a slow probe in time to report the rest.
    pub timeout_ms: u64,
    pub command: Vec<OsString>,
    /// `NAME=value` entries.
    pub environment: Vec<OsString>,
}

/// Something to do unless another task of the step, or of the job, has done what has the same key.
#[derive(Clone, Debug, PartialEq)]
pub struct Once {
    pub per_job: bool,
    pub key: String,
    pub text: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    /// Variables to set, or to unset.
    pub edits: Vec<(String, Option<OsString>)>,
    /// For the task's stderr.
    pub messages: Vec<Once>,
    /// For the recorder.
    pub report: Option<Once>,
    /// The report will lead to an annotation.
    pub annotates: bool,
    pub stop: bool,
    /// Why no check was made.
    pub trouble: Option<String>,
}

/// Whether `bytes` end with the end mark.
pub fn is_whole(bytes: &[u8]) -> bool {
    bytes.ends_with(END)
}

struct Writer(Vec<u8>);

impl Writer {
    fn field(&mut self, tag: &str, parts: &[&[u8]]) {
        self.0.extend_from_slice(tag.as_bytes());
        for part in parts {
            self.0.push(b'=');
            self.0.extend_from_slice(part);
        }
        self.0.push(0);
    }

    fn flag(&mut self, tag: &str, set: bool) {
        if set {
            self.field(tag, &[b""]);
        }
    }

    fn once(&mut self, tag: &str, once: &Once) {
        let scope: &[u8] = if once.per_job { b"job" } else { b"step" };
        self.field(tag, &[scope, once.key.as_bytes(), once.text.as_bytes()]);
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.extend_from_slice(&END[1..]);
        self.0
    }
}

fn split(field: &[u8]) -> Result<(&str, &[u8]), String> {
    let at = field.iter().position(|byte| *byte == b'=').ok_or("a field has no value")?;
    Ok((utf8(&field[..at])?, &field[at + 1..]))
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "a field is not UTF-8".to_owned())
}

fn fields(bytes: &[u8]) -> Result<Vec<(&str, &[u8])>, String> {
    let Some(body) = bytes.strip_prefix(START) else {
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(40)]);
        return Err(format!("it starts with \"{}\"", printable(&start, 60)));
    };
    if !is_whole(bytes) {
        return Err("it has no end mark".to_owned());
    }
    body[..body.len() - 1].split(|byte| *byte == 0).map(split).collect()
}

fn variable_name(name: &str) -> Result<String, String> {
    let valid = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if valid { Ok(name.to_owned()) } else { Err("it edits something that is not a variable".to_owned()) }
}

impl Once {
    fn decode(value: &[u8]) -> Result<Self, String> {
        let (scope, rest) = split(value)?;
        let (key, text) = split(rest)?;
        Ok(Self { per_job: scope == "job", key: key.to_owned(), text: utf8(text)?.to_owned() })
    }
}

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer(START.to_vec());
        writer.field("step", &[&serde_json::to_vec(&self.step).unwrap_or_default()]);
        writer.field("task", &[self.local_task.to_string().as_bytes()]);
        writer.field("timeout_ms", &[self.timeout_ms.to_string().as_bytes()]);
        writer.flag("task-prolog", self.task_prolog);
        writer.flag("watch", self.may_watch);
        self.run.iter().for_each(|mode| writer.field("run", &[mode.to_string().as_bytes()]));
        self.command.iter().for_each(|word| writer.field("arg", &[word.as_bytes()]));
        self.environment.iter().for_each(|entry| writer.field("env", &[entry.as_bytes()]));
        writer.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let mut request = Self::default();
        for (tag, value) in fields(bytes)? {
            match tag {
                "step" => request.step = serde_json::from_slice(value).map_err(|error| error.to_string())?,
                "task" => request.local_task = utf8(value)?.parse().map_err(|_| "its task is not a number")?,
                "timeout_ms" => request.timeout_ms = utf8(value)?.parse().map_err(|_| "its timeout is not a number")?,
                "task-prolog" => request.task_prolog = true,
                "run" => request.run = Some(utf8(value)?.parse()?),
                "watch" => request.may_watch = true,
                "arg" => request.command.push(OsStr::from_bytes(value).to_owned()),
                "env" => request.environment.push(OsStr::from_bytes(value).to_owned()),
                _ => {}
            }
        }
        Ok(request)
    }
}

impl Reply {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer(START.to_vec());
        for (name, value) in &self.edits {
            match value {
                Some(value) => writer.field("set", &[name.as_bytes(), value.as_bytes()]),
                None => writer.field("unset", &[name.as_bytes()]),
            }
        }
        self.messages.iter().for_each(|message| writer.once("say", message));
        self.report.iter().for_each(|report| writer.once("report", report));
        self.trouble.iter().for_each(|cause| writer.field("trouble", &[printable(cause, 600).as_bytes()]));
        writer.flag("annotates", self.annotates);
        writer.flag("stop", self.stop);
        writer.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let mut reply = Self::default();
        for (tag, value) in fields(bytes)? {
            match tag {
                "set" => {
                    let (name, value) = split(value)?;
                    reply.edits.push((variable_name(name)?, Some(OsStr::from_bytes(value).to_owned())));
                }
                "unset" => reply.edits.push((variable_name(utf8(value)?)?, None)),
                "say" => reply.messages.push(Once::decode(value)?),
                "report" => reply.report = Some(Once::decode(value)?),
                "trouble" => reply.trouble = Some(utf8(value)?.to_owned()),
                "annotates" => reply.annotates = true,
                "stop" => reply.stop = true,
                _ => {}
            }
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply() -> Reply {
        let once = Once { per_job: true, key: "k".into(), text: "a=b\nend=".into() };
        Reply {
            edits: vec![("A".into(), Some(OsStr::from_bytes(b"\xff=").into())), ("B".into(), None)],
            messages: vec![once.clone()],
            report: Some(once),
            annotates: true,
            stop: true,
            trouble: Some("cause".into()),
        }
    }

    #[test]
    fn both_messages_survive_the_trip() {
        let request = Request {
            local_task: 3,
            task_prolog: true,
            run: Some(Mode::Strict),
            may_watch: true,
            timeout_ms: 7,
            command: vec!["".into(), "end=".into()],
            environment: vec![OsStr::from_bytes(b"A=\xfe").into()],
            ..Request::default()
        };
        assert_eq!(Request::decode(&request.encode()), Ok(request));
        assert_eq!(Reply::decode(&reply().encode()), Ok(reply()));
        assert_eq!(Reply::decode(&Reply::default().encode()), Ok(Reply::default()));
    }

    #[test]
    fn a_reply_that_is_cut_anywhere_is_refused_whole() {
        let bytes = reply().encode();
        for length in 0..bytes.len() {
            assert!(Reply::decode(&bytes[..length]).is_err(), "{length}");
        }
    }

    #[test]
    fn a_newer_tag_is_skipped_and_a_newer_version_refused() {
        assert!(Reply::decode(b"gpu-preflight=1\0later=x\0stop=\0end=\0").unwrap().stop);
        assert!(Reply::decode(b"gpu-preflight=2\0stop=\0end=\0").is_err());
    }
}
