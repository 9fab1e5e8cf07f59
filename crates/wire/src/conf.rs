//! The syntax that Slurm's configuration files share: comments, continuation lines, `Include` and
//! `Key=value`.
#![forbid(unsafe_code)]

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::file::read_text;

const DEEPEST_INCLUDE: usize = 16;
const LARGEST_FILE: u64 = 64 << 20;
/// Each costs about 100 bytes beside its text.
const MOST_LINES: usize = 500_000;

/// One logical line, without its comment.
#[derive(Debug)]
pub struct Line {
    pub file: Arc<Path>,
    /// Where it starts, counting from 1.
    pub number: usize,
    pub text: String,
}

impl Line {
    /// Its `Key=value` pairs, up to the first thing that is not one.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut rest = self.text.as_str();
        std::iter::from_fn(move || {
            let (key, after) = rest.split_once('=')?;
            let after = after.trim_start();
            let quoted = after
                .strip_prefix('"')
                .and_then(|quoted| quoted.split_once('"'));
            let (value, after) = quoted
                .or_else(|| after.split_once(char::is_whitespace))
                .unwrap_or((after, ""));
            rest = after;
            Some((key.trim(), value)).filter(|(key, _)| !key.contains(char::is_whitespace))
        })
    }

    /// The value of `key`, in any letter case. The last one wins.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs()
            .filter(|(name, _)| name.eq_ignore_ascii_case(key))
            .last()
            .map(|(_, value)| value)
    }

    /// The value of the line's first key, if that is `key`.
    pub fn opens_with(&self, key: &str) -> Option<&str> {
        self.pairs()
            .next()
            .filter(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value)
    }
}

/// A file and all that it includes.
#[derive(Debug, Default)]
pub struct Conf(pub Vec<Line>);

impl Conf {
    /// Reads `path`. `cluster` is what `%c` stands for in an `Include`, unless the file names the
    /// cluster itself.
    pub fn read(path: &Path, cluster: Option<&str>) -> io::Result<Self> {
        let mut conf = Self::default();
        conf.append(path, path.parent().unwrap_or(path), cluster, 0)?;
        Ok(conf)
    }

    /// The value of a setting that stands outside node and partition lines.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.line_of(key)?.get(key)
    }

    /// The line that decides that setting.
    pub fn line_of(&self, key: &str) -> Option<&Line> {
        let settings = self
            .0
            .iter()
            .filter(|line| line.opens_with("NodeName").is_none());
        settings.rev().find(|line| line.get(key).is_some())
    }

    fn append(
        &mut self,
        path: &Path,
        folder: &Path,
        cluster: Option<&str>,
        depth: usize,
    ) -> io::Result<()> {
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        if depth > DEEPEST_INCLUDE {
            return Err(named(io::Error::other("it includes itself")));
        }
        let text = read_text(path, LARGEST_FILE).map_err(named)?;
        for line in lines(path, &text) {
            match self.included(&line.text, cluster) {
                // Slurm skips a pattern.
                Some(name) if name.contains('*') => {}
                // A missing include is damage, where a missing file at the top may be a choice.
                Some(name) => {
                    let included = locate_include(&name, path, folder).map_err(named)?;
                    self.append(&included, folder, cluster, depth + 1)
                        .map_err(io::Error::other)?;
                }
                None if self.0.len() >= MOST_LINES => {
                    return Err(named(io::Error::other(format!(
                        "it has more than {MOST_LINES} lines"
                    ))));
                }
                None => self.0.push(line),
            }
        }
        Ok(())
    }

    fn included(&self, text: &str, cluster: Option<&str>) -> Option<String> {
        let mut words = text.split_whitespace();
        words
            .next()
            .filter(|word| word.eq_ignore_ascii_case("include"))?;
        let name = words.next()?;
        let cluster = if name.contains("%c") {
            self.get("ClusterName").or(cluster)
        } else {
            None
        };
        Some(cluster.map_or(name.to_owned(), |cluster| {
            name.replace("%c", &cluster.to_lowercase())
        }))
    }
}

/// Slurm 22.05 looks beside the file that has the `Include`, and later releases beside the top
/// file. slurmd would not run if its own choice were missing.
fn locate_include(name: &str, including: &Path, top_folder: &Path) -> io::Result<PathBuf> {
    let beside_including = including.with_file_name("").join(name);
    let beside_top = top_folder.join(name);
    if beside_including == beside_top || !beside_including.exists() {
        return Ok(beside_top);
    }
    if beside_top.exists() && fs::canonicalize(&beside_top)? != fs::canonicalize(&beside_including)?
    {
        return Err(io::Error::other(format!(
            "which {name} it includes depends on Slurm's release"
        )));
    }
    Ok(beside_including)
}

/// The logical lines of `text`, which came from `path`. Includes are not followed.
pub fn lines(path: &Path, text: &str) -> impl Iterator<Item = Line> {
    let file: Arc<Path> = path.into();
    let mut physical = text.lines().zip(1..);
    std::iter::from_fn(move || {
        loop {
            let (first, number) = physical.next()?;
            let mut text = String::new();
            let mut is_continued = unescape_into(&mut text, first);
            while is_continued && let Some((next, _)) = physical.next() {
                is_continued = unescape_into(&mut text, next);
            }
            if !text.trim().is_empty() {
                return Some(Line {
                    file: file.clone(),
                    number,
                    text,
                });
            }
        }
    })
}

/// Appends `physical` up to its comment. True if it ends in the backslash that continues a line.
fn unescape_into(text: &mut String, physical: &str) -> bool {
    let mut rest = physical;
    while let Some(at) = rest.find(['#', '\\']) {
        text.push_str(&rest[..at]);
        let after = &rest[at + 1..];
        if rest[at..].starts_with('#') {
            return false;
        }
        if after.trim_start().is_empty()
            || (after.trim_start().starts_with('#') && !after.starts_with('#'))
        {
            return true;
        }
        let mut characters = after.chars();
        text.extend(characters.next());
        rest = characters.as_str();
    }
    text.push_str(rest);
    false
}

/// The slurm.conf that this node's slurmd uses, when nothing better is known than a `SLURM_CONF`.
pub fn locate(from_environment: Option<PathBuf>) -> PathBuf {
    let usual = [
        "/etc/slurm/slurm.conf",
        "/run/slurm/conf/slurm.conf",
        "/usr/local/etc/slurm.conf",
    ]
    .map(PathBuf::from);
    from_environment
        .or_else(|| usual.iter().find(|path| path.exists()).cloned())
        .unwrap_or_else(|| usual[0].clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_continuations_quotes_and_case_read_as_slurm_reads_them() {
        let text = "# top\r\nNAME = gpu \\ # why\r\n  file=\"/dev/a b\" Type=x\\#y # \
                    Count=2\r\n\r\nLast=1 \\";
        let lines: Vec<Line> = lines(Path::new("gres.conf"), text).collect();
        let pairs: Vec<Vec<_>> = lines.iter().map(|line| line.pairs().collect()).collect();
        assert_eq!(
            pairs,
            [
                vec![("NAME", "gpu"), ("file", "/dev/a b"), ("Type", "x#y")],
                vec![("Last", "1")]
            ]
        );
        assert_eq!(
            (lines[0].get("File"), lines[0].number, lines[1].number),
            (Some("/dev/a b"), 2, 5)
        );
    }

    #[test]
    fn includes_are_relative_to_the_top_file_and_may_name_the_cluster() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("more")).unwrap();
        for (name, text) in [
            (
                "slurm.conf",
                "\u{feff}ClusterName=Lab\nA=1\nINCLUDE more/%c.conf\nInclude more/*.conf",
            ),
            ("more/lab.conf", "include last.conf"),
            ("last.conf", "a=2"),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        assert_eq!(
            Conf::read(&folder.path().join("slurm.conf"), None)
                .unwrap()
                .get("A"),
            Some("2")
        );
    }

    #[test]
    fn a_nested_include_is_found_where_either_release_looks_and_is_unknown_in_both_places() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let read = || Conf::read(&folder.path().join("slurm.conf"), None);
        fs::create_dir(folder.path().join("more")).unwrap();
        write("slurm.conf", "Include more/first.conf");
        write("more/first.conf", "Include second.conf");
        write("more/second.conf", "A=1");
        assert_eq!(read().unwrap().get("A"), Some("1"));
        write("second.conf", "A=2");
        assert!(
            read()
                .unwrap_err()
                .to_string()
                .ends_with("depends on Slurm's release")
        );
    }

    #[test]
    fn a_loop_and_a_missing_include_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.conf");
        for (text, cause) in [
            ("Include a.conf", "a.conf: it includes itself"),
            ("Include b.conf", "b.conf: No such"),
        ] {
            fs::write(&path, text).unwrap();
            let error = Conf::read(&path, None).unwrap_err();
            assert!(
                error.to_string().contains(cause) && error.kind() != io::ErrorKind::NotFound,
                "{error}"
            );
        }
    }
}
