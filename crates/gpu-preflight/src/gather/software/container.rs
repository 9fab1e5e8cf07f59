//! Whether a command starts Apptainer without the driver.

use std::path::Path;

use crate::{
    gather::{command::Launch, python::prefix_of, root::Root},
    model::software::Container,
};

pub fn without_driver(launch: &Launch) -> Option<Container> {
    let runtime = ["apptainer", "singularity"].into_iter().find(|name| launch.executable.ends_with(name))?;
    let words: Vec<_> = launch.arguments.iter().map(|word| word.to_string_lossy()).collect();
    let action = words.iter().find(|word| !word.starts_with('-'))?;
    // An instance got its driver when it started, and some bind the driver's files by hand.
    let signs = ["--nv", "--rocm", "--device", "--config", "instance://", "libcuda", "nvidia"];
    let has_sign = |text: &str| signs.iter().any(|sign| text.contains(sign));
    let is_by_variable = launch.environment.pairs().any(|(name, value)| {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy().to_lowercase());
        match name.strip_prefix("APPTAINER_").or(name.strip_prefix("SINGULARITY_")) {
            Some("NV" | "NVCCLI" | "ROCM") => !matches!(value.as_str(), "" | "0" | "false"),
            Some("CONFIG_FILE") => true,
            other => other.is_some() && has_sign(&value),
        }
    });
    if !matches!(&**action, "exec" | "run" | "shell") || is_by_variable || words.iter().any(|word| has_sign(word)) {
        return None;
    }
    if words.iter().skip_while(|word| *word != action).nth(1).is_none_or(|next| next == "--help" || next == "-h") {
        return None;
    }
    let on_purpose = words.iter().any(|word| word == "--no-nv");
    (on_purpose || !site_brings_driver(&launch.executable)?)
        .then(|| Container::WithoutDriver { runtime: runtime.to_owned(), on_purpose })
}

/// `None` if its configuration is not where installs put it.
fn site_brings_driver(executable: &Path) -> Option<bool> {
    let root = Root::default();
    let real = root.real(executable).ok()?;
    let name = real.file_name()?.to_str()?;
    let file = format!("etc/{name}/{name}.conf");
    let text = [prefix_of(&real), "/".into()].iter().find_map(|prefix| root.text(&prefix.join(&file)).ok()?)?;
    let brings = |(key, value): (&str, &str)| match key.trim() {
        "always use nv" => value.trim() == "yes",
        "bind path" => value.contains("libcuda") || value.contains("nvidia"),
        _ => false,
    };
    Some(text.lines().filter_map(|line| line.split_once('=')).any(brings))
}
