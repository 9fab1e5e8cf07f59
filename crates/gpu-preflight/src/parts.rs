//! `gpu-preflight part NAME`: what the plugin and the commands start in processes of their own.
//!
//! This is the only place where root's crate and the one that reads users' files meet.

use std::{
    ffi::{OsStr, OsString},
    io,
};

use host::deadline;
use inspect::{engine::AskNvml, inspector, selector, verdict};
use root::{
    nvml::{self, Order},
    step_helper::{self, Inspection},
};

use crate::commands::{Status, manual};

pub fn run(name: &OsStr, arguments: &[OsString]) -> Status {
    // It may have been started as /proc/self/exe, and the plugin knows a stuck part by its name.
    let _ = nix::sys::prctl::set_name(wire::child::NAME);
    let outcome = match (name.to_str(), arguments) {
        (Some("step"), []) => step(),
        (Some("selector"), []) => selector::part(),
        (Some("check"), []) => deadline::with_reads_on_main_thread(|| {
            i32::from(verdict::part(ask_nvml_directly()).is_err())
        }),
        (Some("cuda"), []) => root::cuda::part(),
        (Some("nvml"), []) => nvml::part::run(),
        (Some("prolog"), []) => root::prolog::part(),
        (Some("fabric"), []) => root::prolog::follow_fabric().map_err(io::Error::other),
        (Some("manual"), [folder]) => return manual::run(folder.as_ref()),
        _ => return Err("this release has no such part".to_owned()),
    };
    outcome
        .map(|()| false)
        .map_err(|error| format!("part {}: {error}", name.display()))
}

fn step() -> io::Result<()> {
    // SAFETY: `main` has started no thread.
    let inspection = unsafe { step_helper::start()? };
    if let Some(Inspection {
        request,
        policy,
        plugin,
        recorder,
    }) = inspection
    {
        inspector::run(request, policy, &plugin, recorder);
    }
    Ok(())
}

fn ask_nvml_directly() -> AskNvml {
    Box::new(|targets, limit| nvml::ask(&Order::of(targets), limit))
}
