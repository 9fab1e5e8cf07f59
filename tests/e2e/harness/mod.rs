//! Starts a cluster for each test, and asks it what happened.

mod cluster;
pub mod mpi;
mod output;
mod site;

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
    thread,
};

pub use self::{
    cluster::Cluster,
    output::{Job, codes},
    site::Site,
};

/// The cluster of a site. Where none can run, the test fails in CI, and elsewhere says so and ends.
macro_rules! start {
    ($site:expr) => {
        match $crate::harness::can_run() {
            true => $crate::harness::Cluster::start($site),
            false => return,
        }
    };
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// One of the scripts in tests/cluster, as root.
pub fn script(name: &str) -> Command {
    let path = repository().join("tests/cluster").join(name);
    if nix::unistd::geteuid().is_root() {
        return Command::new(path);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg("--non-interactive")
        .args(env::var("GPU_PREFLIGHT_CACHE").map(|cache| format!("GPU_PREFLIGHT_CACHE={cache}")))
        .arg(path);
    sudo
}

/// What `make stage` leaves, or why no cluster can run.
fn stage() -> &'static Result<PathBuf, String> {
    static STAGE: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    STAGE.get_or_init(|| {
        let stage = env::var_os("GPU_PREFLIGHT_STAGE")
            .ok_or("the cluster tests run through `make test`")?;
        let trial = script("can-run")
            .stdin(Stdio::null())
            .output()
            .map_err(|error| format!("it needs root or sudo: {error}"))?;
        if trial.status.success() {
            Ok(stage.into())
        } else {
            Err(String::from_utf8_lossy(&trial.stderr).trim().to_owned())
        }
    })
}

pub fn staged() -> &'static Path {
    stage().as_ref().unwrap()
}

/// The codes that the cluster's commands have printed since `make stage`, one on a line.
pub fn emission_log() -> PathBuf {
    staged().with_extension("emitted")
}

pub fn can_run() -> bool {
    let Err(why) = stage() else { return true };
    assert!(
        env::var_os("CI").is_none(),
        "the test cluster cannot run: {why}"
    );
    skip(why);
    false
}

pub fn skip(why: &str) {
    // Written directly, since the test runner hides what a passing test prints.
    let _ = writeln!(
        io::stderr(),
        "*** SKIPPED {}: {why} ***",
        thread::current().name().unwrap_or("a test")
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cgroups {
    /// This machine's own, which is v1 unless it has v2 alone.
    Native,
    V2,
}

impl Cgroups {
    pub fn is_emulated(self) -> bool {
        self == Self::V2 && Path::new("/sys/fs/cgroup/devices").exists()
    }
}

/// Runs the tests that `filters` pick again, on another Slurm release or cgroup version. `None` is
/// this machine's Slurm. Gives the runner's last line.
pub fn run_elsewhere(
    release: Option<&str>,
    cgroups: Cgroups,
    filters: &[&str],
) -> Result<String, String> {
    // Some tests name their own release, and the guest cannot write.
    for release in ["slurm-24.11", "slurm-26.05"] {
        assert!(
            script("provision")
                .arg(release)
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
    }
    let is_emulated = cgroups.is_emulated();
    let mut command = if is_emulated {
        script("guest")
    } else {
        Command::new("env")
    };
    command.args([
        "CI=true".to_owned(),
        format!("GPU_PREFLIGHT_STAGE={}", staged().display()),
    ]);
    command.args(is_emulated.then(|| format!("{}=1", site::EMULATED)));
    command
        .args(release.map(|release| format!("GPU_PREFLIGHT_SLURM={release}")))
        .arg(env::current_exe().unwrap());
    let output = command
        .args(is_emulated.then_some("--test-threads=1"))
        .args(filters)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    match output.status.success() && !text.contains("running 0 tests") {
        true => Ok(text
            .trim_end()
            .lines()
            .last()
            .unwrap_or_default()
            .to_owned()),
        false => Err(format!(
            "on Slurm {release:?} with cgroups {cgroups:?}:\n{text}{}",
            String::from_utf8_lossy(&output.stderr)
        )),
    }
}
