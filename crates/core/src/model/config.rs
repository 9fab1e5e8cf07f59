//! The site's config.toml.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use wire::{option::Mode, text};

use crate::code::{Code, Repairs, Severity};

const LONGEST_NODE_TIMEOUT_MS: u64 = 300_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub mode: Mode,
    pub allow_job_override: bool,
    pub annotate: Annotate,
    pub watch: bool,
    /// How long a suspicion is held while no GPU is used. 0 holds it to the end.
    pub unused_after_s: u64,
    pub read_output: bool,
    pub log: Log,
    pub node: Node,
    pub partitions: BTreeMap<String, Partition>,
    pub findings: BTreeMap<Code, Override>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Annotate {
    AdminComment,
    Comment,
    Off,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub syslog: bool,
    /// Empty for none.
    pub file: PathBuf,
    pub max_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub timeout_ms: u64,
    pub drain: Vec<Code>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    pub severity: Option<Severity>,
    pub repair: Option<bool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            mode: Mode::Fix,
            allow_job_override: true,
            annotate: Annotate::AdminComment,
            watch: true,
            unused_after_s: 600,
            read_output: true,
            log: Log::default(),
            node: Node::default(),
            partitions: BTreeMap::new(),
            findings: BTreeMap::new(),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            syslog: true,
            file: "/var/log/gpu-preflight/records.jsonl".into(),
            max_bytes: 16 << 20,
        }
    }
}

impl Default for Node {
    fn default() -> Self {
        Self {
            timeout_ms: 5000,
            drain: Vec::new(),
        }
    }
}

/// What is wrong with a config, and on which line.
#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub cause: String,
}

impl Config {
    pub fn parse(source: &str) -> Result<Self, Mistake> {
        let line_at = |offset: usize| {
            source
                .bytes()
                .take(offset)
                .filter(|byte| *byte == b'\n')
                .count()
                + 1
        };
        let config: Self = toml::from_str(source).map_err(|error| Mistake {
            line: line_at(error.span().map_or(0, |span| span.start)),
            cause: with_nearest(error.message()),
        })?;
        let file = config.log.file.to_string_lossy();
        if !file.is_empty() && !file.starts_with('/') {
            let cause = "`file` must be an absolute path, or \"\" for none".to_owned();
            return Err(Mistake {
                line: line_at(source.rfind(&*file).unwrap_or(0)),
                cause,
            });
        }
        if !(1..=LONGEST_NODE_TIMEOUT_MS).contains(&config.node.timeout_ms) {
            let cause = format!("`timeout_ms` must be from 1 to {LONGEST_NODE_TIMEOUT_MS}");
            return Err(Mistake {
                line: line_at(source.rfind("timeout_ms").unwrap_or(0)),
                cause,
            });
        }
        Ok(config)
    }

    pub fn severity(&self, code: Code) -> Severity {
        self.findings
            .get(&code)
            .and_then(|site| site.severity)
            .unwrap_or(code.rule().severity)
    }

    pub fn repairs(&self, code: Code) -> bool {
        self.findings
            .get(&code)
            .and_then(|site| site.repair)
            .unwrap_or(code.rule().repairs == Repairs::ByDefault)
    }

    /// The site has asked for the repair in so many words.
    pub fn opts_into(&self, code: Code) -> bool {
        self.findings
            .get(&code)
            .is_some_and(|site| site.repair == Some(true))
    }
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`" to name the nearest.
fn with_nearest(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((given, valid)) if message.starts_with("unknown field") => {
            text::not_one_of("key", given, valid)
        }
        Some((given, valid)) if message.starts_with("unknown variant") => {
            text::not_one_of("value", given, valid)
        }
        // What toml makes of a bare word that starts as `false`, `true`, `inf` or `nan` does.
        _ if ["invalid boolean", "invalid float"]
            .iter()
            .any(|start| message.starts_with(start)) =>
        {
            "text must be quoted, and a switch is true or false".to_owned()
        }
        _ => text::printable(message.trim(), 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_config_states_the_defaults_also_with_windows_line_ends() {
        let shipped = include_str!("../../../../etc/config.toml");
        assert_eq!(Config::parse(shipped).unwrap(), Config::default());
        assert_eq!(
            Config::parse(&shipped.replace('\n', "\r\n")).unwrap(),
            Config::default()
        );
    }

    #[test]
    fn a_site_overrides_severities_and_repairs() {
        let config = "[findings.gpu-unconfined]\nrepair = true\n[findings.mask-missing]\nseverity \
                      = 'error'\nrepair = false";
        let config = Config::parse(config).unwrap();
        assert!(config.repairs(Code::GpuUnconfined) && config.repairs(Code::MaskMismatch));
        assert!(!config.repairs(Code::MaskMissing) && !config.repairs(Code::ExportDisabled));
        assert_eq!(config.severity(Code::MaskMissing), Severity::Error);
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_the_nearest_word() {
        for (source, line, cause) in [
            (
                "\nmdoe = 'fix'",
                2,
                "`mdoe` is not a valid key; did you mean `mode`?",
            ),
            ("mode = 'strikt'", 1, "did you mean `strict`?"),
            (
                "annotate = 'admin_comment'",
                1,
                "did you mean `admin-comment`?",
            ),
            ("[log]\n\nsyslog = 'yes'", 3, "expected a boolean"),
            ("[log]\nfile = 'records'", 2, "absolute path"),
            (
                "\n[findings.mask-mising]\nrepair = true",
                2,
                "did you mean `mask-missing`?",
            ),
            ("mode = fix", 1, "quoted"),
        ] {
            let mistake = Config::parse(source).unwrap_err();
            assert!(
                mistake.line == line && mistake.cause.contains(cause),
                "{source}: {mistake:?}"
            );
        }
    }
}
