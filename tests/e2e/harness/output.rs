//! What a command or a job printed.

use std::{fmt, fs::File, io::Write, process::Output};

use preflight_core::code::Code;
use serde_json::Value;

pub struct Job {
    commands: String,
    pub id: u32,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// As a message has a code, or as JSON does.
fn note_emissions(text: &str) {
    for code in Code::NAMES {
        if (text.contains(&format!("[{code}]")) || [": ", ":"].iter().any(|colon| text.contains(&format!("\"code\"{colon}\"{code}\""))))
            // The guest cannot write.
            && let Ok(mut log) = File::options().append(true).create(true).open(super::emission_log())
        {
            log.write_all(format!("{code}\n").as_bytes()).unwrap();
        }
    }
}

impl Job {
    pub(super) fn new(commands: &str, output: &Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        note_emissions(&format!("{stdout}{stderr}"));
        Self {
            commands: commands.to_owned(),
            id: 0,
            status: output.status.code().unwrap_or(-1),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert_eq!(self.status, 0, "{self}");
        self
    }

    /// Asserts the lines of stdout, in any order.
    #[track_caller]
    pub fn printed(&self, expected: &[&str]) -> &Self {
        let (mut lines, mut expected): (Vec<&str>, _) =
            (self.stdout.lines().collect(), expected.to_vec());
        lines.sort_unstable();
        expected.sort_unstable();
        assert_eq!(lines, expected, "{self}");
        self
    }

    /// Asserts the findings on stderr, such as `fixed[mask-mismatch]`.
    #[track_caller]
    pub fn told(&self, expected: &[&str]) -> &Self {
        let labels = self
            .stderr
            .lines()
            .filter_map(|line| line.split_once("gpu-preflight: ")?.1.split(' ').next());
        assert_eq!(
            labels
                .filter(|label| label.ends_with(']'))
                .collect::<Vec<_>>(),
            expected,
            "{self}"
        );
        self
    }

    /// Asserts that stdout or stderr holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in {self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "\n$ {}\nstatus {}\n-- stdout\n{}-- stderr\n{}",
            self.commands, self.status, self.stdout, self.stderr
        )
    }
}

/// Each record as its verdict followed by its codes, such as `repaired mask-mismatch`.
pub fn codes(records: &[Value]) -> Vec<String> {
    let line = |record: &Value| {
        let codes = record["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| &finding["code"]);
        [&record["verdict"]]
            .into_iter()
            .chain(codes)
            .map(|word| word.as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    records.iter().map(line).collect()
}
