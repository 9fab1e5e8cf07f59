//! What NVIDIA's kernel module shows in /proc and /sys.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use preflight_core::model::devices::{Card, GpuId, Standing};

use crate::deadline;

const GPUS: &str = "/proc/driver/nvidia/gpus";

/// The kernel module's version. Reading it touches no GPU.
pub fn version() -> Option<String> {
    let from_sys = fs::read_to_string("/sys/module/nvidia/version")
        .ok()
        .map(|text| text.trim().to_owned());
    from_sys.or_else(|| version_in_banner(&fs::read_to_string("/proc/driver/nvidia/version").ok()?))
}

fn version_in_banner(banner: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    banner
        .lines()
        .next()?
        .split_whitespace()
        .find(is_version)
        .map(str::to_owned)
}

/// The GPUs' PCI addresses, in order. Listing the folder touches no GPU.
pub fn addresses() -> Vec<String> {
    let entries = fs::read_dir(GPUS).into_iter().flatten().flatten();
    let mut addresses: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    // A domain can have more than four digits.
    addresses.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    addresses
}

/// How many MIG instances the card has. Listing them touches no GPU.
pub fn mig_instances(minor: GpuId) -> usize {
    let inside = |folder: &Path, prefix: &str| -> Vec<PathBuf> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|it| it.path())
            .collect()
    };
    let partitions = inside(
        Path::new(&format!(
            "/proc/driver/nvidia/capabilities/gpu{}/mig",
            minor.minor()
        )),
        "gi",
    );
    partitions
        .iter()
        .map(|partition| inside(partition, "ci").len())
        .sum()
}

/// Reads each GPU's `information`, which up to R580 can wake the GPU and wait for its firmware.
pub fn cards(addresses: &[String], limit: Duration) -> Result<Vec<Card>, String> {
    let addresses = addresses.to_vec();
    let read = |address: &String| {
        let path = format!("{GPUS}/{address}/information");
        let text = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        card(address, &text).ok_or_else(|| format!("{path} names no device minor"))
    };
    deadline::within(limit, &format!("reading {GPUS}"), move || {
        addresses.iter().map(read).collect()
    })
}

fn card(address: &str, information: &str) -> Option<Card> {
    let field = |name: &str| {
        let mut fields = information.lines().filter_map(|line| line.split_once(':'));
        let value = fields.find(|(key, _)| key.trim() == name)?.1.trim();
        // A GPU that has not been initialised shows question marks.
        (!value.contains('?') && value != "Unknown").then(|| value.to_owned())
    };
    Some(Card {
        address: address.to_owned(),
        minor: GpuId::from_minor(field("Device Minor")?.parse().ok()?),
        uuid: field("GPU UUID"),
        model: field("Model"),
        capability: None,
        excluded: field("GPU Excluded").is_some_and(|value| value == "Yes"),
        standing: Standing::Unknown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_module_give_their_version() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 \
                      2024\nGCC version: 12.2.0";
        let open = "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.142  Release \
                    Build  (a@b.c)";
        assert_eq!(
            [closed, open].map(version_in_banner),
            [Some("550.54.15".into()), Some("580.142".into())]
        );
    }

    #[test]
    fn what_the_driver_does_not_know_yet_is_absent() {
        let text = "Model: \t\t Unknown\nGPU UUID: \t GPU-????????-????\nBus Location: \t \
                    0000:3b:00.0\nDevice Minor: \t 2\n";
        let expected = Card {
            address: "a".into(),
            minor: GpuId::from_minor(2),
            standing: Standing::Unknown,
            ..Card::default()
        };
        assert_eq!(card("a", text), Some(expected));
        assert_eq!(card("a", ""), None);
    }
}
