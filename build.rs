//! Generates the SPANK bindings from the installed Slurm's headers.

use std::{env, path::PathBuf, process::exit};

const WRAPPER: &str = "include/spank_wrapper.h";

fn main() {
    println!("cargo::rerun-if-changed={WRAPPER}");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    // Slurm unloads plugins at will, which would leave Rust's thread destructors pointing at
    // nothing.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let bindings = bindgen::Builder::default()
        .header(WRAPPER)
        .clang_args(env::var("SLURM_INCLUDE_DIR").map(|folder| format!("-I{folder}")))
        // Only functions that every supported release has: one missing import stops the plugin from loading.
        .allowlist_function("spank_(context|get_item|setenv|unsetenv|option_register)|slurm_(info|error)")
        .allowlist_var("SLURM_VERSION_NUMBER")
        .prepend_enum_name(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .unwrap_or_else(|error| {
            eprintln!("{error}");
            eprintln!(
                "Install Slurm's headers (libslurm-dev, slurm-devel), or name their folder in SLURM_INCLUDE_DIR."
            );
            exit(1)
        });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindings
        .write_to_file(out.join("spank.rs"))
        .expect("OUT_DIR is writable");
}
