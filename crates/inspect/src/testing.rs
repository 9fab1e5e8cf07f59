//! Builds small programs and libraries for the tests.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use preflight_core::model::environment::Environment;
use tempfile::TempDir;

use crate::{launch::Launch, view::View};

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    /// `text` with the workshop's folder for each `@`.
    pub fn fill(&self, text: &str) -> String {
        text.replace('@', self.0.path().to_str().unwrap())
    }

    pub fn words(&self, line: &str) -> Vec<OsString> {
        self.fill(line).split(' ').map(Into::into).collect()
    }

    pub fn launch(&self, line: &str, variables: &str) -> Launch {
        Launch::read(
            &View::default(),
            &self.words(line),
            &Environment::new(self.words(variables)),
        )
    }

    /// Compiles `source`, as a library if `name` holds `.so`. Each library in `flags` becomes a
    /// need.
    pub fn build(&self, name: &str, source: &str, flags: &str) -> PathBuf {
        let source = self.write(&format!("{name}.c"), source);
        let mut cc = Command::new("cc");
        cc.arg(source)
            .arg("-o")
            .arg(self.path(name))
            .args(["-w", "-Wl,--no-as-needed,--allow-shlib-undefined"]);
        if name.contains(".so") {
            cc.args(["-shared", "-fPIC", "-Xlinker", "-soname", "-Xlinker"])
                .arg(Path::new(name).file_name().unwrap());
        }
        let output = cc
            .args(self.fill(flags).split_whitespace())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        self.path(name)
    }
}
