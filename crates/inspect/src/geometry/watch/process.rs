//! What the watcher of launches reads of one process.

use std::{
    ffi::OsString,
    fs,
    time::{Duration, Instant},
};

use host::procfs::{status_field, words};
use preflight_core::model::environment::Environment;

use crate::{
    python::invocation::{Invocation, Source},
    view::View,
};

/// A process that uses less than a tenth of a core is idle. /proc counts hundredths of a second.
const MOST_TICKS_PER_SECOND: f64 = 10.0;

#[derive(Clone)]
pub struct Running {
    pub pid: u32,
    pub words: Vec<OsString>,
    pub environment: Environment,
    pub view: View,
}

impl Running {
    /// `None` also for one with a network of its own, of which this node's says nothing.
    pub fn read(pid: u32, line: Vec<OsString>) -> Option<Self> {
        let link = |name: &str| fs::read_link(format!("/proc/{pid}/{name}")).ok();
        let has_own = |kind: &str| link(kind) != fs::read_link(format!("/proc/self/{kind}")).ok();
        if has_own("ns/net") {
            return None;
        }
        let top = has_own("ns/mnt").then(|| format!("/proc/{pid}/root").into());
        Some(Self {
            pid,
            words: line,
            environment: Environment::new(words(pid, "environ").ok()?),
            view: View::new(top, link("cwd")?),
        })
    }

    /// The source that it runs, if it is a Python.
    pub fn script(&self) -> String {
        script_of(&self.words, &self.view)
    }
}

pub fn script_of(python: &[OsString], view: &View) -> String {
    match Invocation::parse(python.get(1..).unwrap_or_default()).source {
        Source::Script(file) => view.text_or_empty(&file),
        Source::Module(name) => view.text_or_empty((name.replace('.', "/") + ".py").as_ref()),
        Source::Text(text) => text,
        Source::Terminal | Source::Nothing => String::new(),
    }
}

/// For how long a process has slept, and computed next to nothing.
#[derive(Clone, Default)]
pub struct Idleness {
    last: Option<(Instant, u64)>,
    since: Option<Instant>,
}

impl Idleness {
    /// One that waits for a disk or a file server is not idle.
    pub fn measure(&mut self, pid: u32) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        let fields: Vec<&str> = stat
            .rsplit(") ")
            .next()
            .unwrap_or_default()
            .split(' ')
            .collect();
        let ticks: u64 = fields
            .iter()
            .skip(11)
            .take(2)
            .flat_map(|it| it.parse::<u64>())
            .sum();
        let sleeps = fields.first() == Some(&"S");
        let last = self.last.replace((Instant::now(), ticks));
        let rested = last.filter(|(then, before)| {
            sleeps
                && (ticks.saturating_sub(*before) as f64)
                    < then.elapsed().as_secs_f64() * MOST_TICKS_PER_SECOND
        });
        self.since = rested.map(|(then, _)| self.since.unwrap_or(then));
        self.since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

/// The CPUs that it may run on, if those are fewer than the node's first process has.
pub fn allowed_cpus(pid: u32) -> Option<u32> {
    let count = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let digits = status_field(&status, "Cpus_allowed")?.chars();
        Some(
            digits
                .filter_map(|it| it.to_digit(16))
                .map(u32::count_ones)
                .sum::<u32>(),
        )
    };
    let of_node = count(1).or_else(|| count(std::process::id()))?;
    count(pid).filter(|own| *own < of_node)
}

pub fn has_thread(pid: u32, name: &str) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    threads
        .flat_map(|it| fs::read_to_string(it.path().join("comm")))
        .any(|it| it.starts_with(name))
}
