//! What a failed job was allowed: its files, threads, temporary folder and CPUs.

use std::path::{Path, PathBuf};

use host::{
    deadline,
    slurm::{Files, NodeSettings},
};
use nix::{
    sys::resource::{Resource, getrlimit},
    unistd::{AccessFlags, access},
};
use preflight_core::failure::{
    quote::Quote,
    settings::{CpuShare, SoftLimit, Tmpdir},
    symptom::Symptom,
};
use wire::{conf::Conf, step::Step};

use super::evidence::Case;
use crate::{engine::Engine, view::View};

const MOST_FILES: usize = 16;

impl Case<'_> {
    /// `None` if the script or its program may set their own, or Slurm passed none on.
    pub(super) fn soft_limit(&self, engine: &Engine) -> Option<SoftLimit> {
        let (variable, resource, option) = if self.words.has(Symptom::OpenFiles) {
            ("SLURM_RLIMIT_NOFILE", Resource::RLIMIT_NOFILE, 'n')
        } else if self.words.has(Symptom::Threads) && self.address_space(engine).is_none() {
            // Under a limit on address space, the same error means no room for a thread's stack.
            ("SLURM_RLIMIT_NPROC", Resource::RLIMIT_NPROC, 'u')
        } else {
            return None;
        };
        if self.may_set_limit(option) {
            return None;
        }
        // `--propagate` puts a U before the number. The inspector has slurmd's own limits.
        let passed_on = self.task.environment.text(variable)?;
        Some(SoftLimit {
            soft: passed_on.trim_start_matches('U').parse().ok()?,
            hard: getrlimit(resource).ok()?.1,
        })
    }

    /// `option` is `ulimit`'s letter for it.
    pub(super) fn may_set_limit(&self, option: char) -> bool {
        let is_option = |word: &str| word.starts_with('-') && word.contains(option);
        let sets_it = |line: &str| {
            let rest = line.split_once("ulimit ").map(|(_, rest)| rest);
            rest.is_some_and(|rest| rest.split(' ').any(is_option))
        };
        self.script.text.lines().any(sets_it) || self.may_set_limits_elsewhere()
    }

    /// Whether a file that the script names, as one to source or to run, has a way to.
    fn may_set_limits_elsewhere(&self) -> bool {
        let (view, text) = (self.task.view.afresh(), self.script.text.clone());
        let read = move || {
            let words = text.split([' ', '\n', ';', '"', '\'']);
            let files = words.filter(|word| word.ends_with(".py") || word.ends_with(".sh"));
            let mut texts = files
                .take(MOST_FILES)
                .map(|it| view.text_or_empty(it.as_ref()));
            Ok(texts.any(|it| it.contains("ulimit ") || it.contains("setrlimit")))
        };
        deadline::until(self.end, "reading the script's files", read).unwrap_or(true)
    }

    pub(super) fn tmpdir(&self) -> Option<Tmpdir> {
        if !self.words.has(Symptom::SocketPath) && !self.words.has(Symptom::SessionFolder) {
            return None;
        }
        let value = self.variable("TMPDIR").filter(|it| it.starts_with('/'))?;
        let (view, path) = (self.task.view.afresh(), PathBuf::from(&value));
        let look = move || view.vouch_for(can_write_or_create(&view, &path));
        Some(Tmpdir {
            is_writable: deadline::until(self.end, "looking at TMPDIR", look).ok()?,
            path: Quote::new(value),
        })
    }

    pub(super) fn cpu_share(&self, step: &Step) -> Option<CpuShare> {
        let was_call_refused =
            self.words.has(Symptom::PinningCall) && self.words.has(Symptom::InvalidArgument);
        if !was_call_refused && !self.words.has(Symptom::Pinning) {
            return None;
        }
        let (slurm_conf, node) = (step.slurm_conf.clone(), step.node.clone());
        let read = move || {
            let files = Files::read(&slurm_conf)?;
            let cgroup = files.beside("cgroup.conf")?;
            let setting = cgroup.get("ConstrainCores").unwrap_or_default();
            if !setting.eq_ignore_ascii_case("yes") {
                return Ok(None);
            }
            Ok(cpus_of(&files.slurm, &node))
        };
        Some(CpuShare {
            of_node: deadline::until(self.end, "reading slurm.conf", read).ok()??,
            of_job: self.task.environment.number("SLURM_CPUS_ON_NODE")?,
        })
    }
}

fn can_write_or_create(view: &View, folder: &Path) -> bool {
    let nearest = folder.ancestors().find(|path| view.exists(path));
    let path = nearest.and_then(|path| view.host(path).ok());
    path.is_some_and(|path| access(&path, AccessFlags::W_OK | AccessFlags::X_OK).is_ok())
}

/// Without `CPUs=`, this counts cores, which a job with the whole node has at the least.
fn cpus_of(slurm: &Conf, node: &str) -> Option<u32> {
    let settings = NodeSettings::of(slurm, node)?;
    // No option gives a job the cores that are kept for the system.
    if settings.get("CoreSpecCount").is_some() || settings.get("CpuSpecList").is_some() {
        return None;
    }
    let count = |key| settings.get(key)?.parse::<u32>().ok();
    let sockets = count("Sockets").or_else(|| count("SocketsPerBoard"));
    count("CPUs").or_else(|| sockets?.checked_mul(count("CoresPerSocket")?))
}
