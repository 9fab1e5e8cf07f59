//! The command line, where it needs neither Slurm nor a GPU.

use std::{fs, path::Path, process::Command};

use preflight_core::code::Code;

/// The status, and stdout followed by stderr.
fn run(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_gpu-preflight"))
        .args(arguments)
        .env_clear()
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn in_crate(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(path)
        .to_str()
        .unwrap()
        .to_owned()
}

#[test]
fn the_reference_page_is_the_registrys() {
    let page = fs::read_to_string(in_crate("../../docs/findings.md")).unwrap();
    assert!(
        run(&["explain", "--markdown"]) == (0, page),
        "run `make docs`"
    );
}

#[test]
fn every_code_is_listed_and_explained() {
    let (_, list) = run(&["explain"]);
    for code in Code::ALL.iter().map(|code| code.name()) {
        let (status, text) = run(&["explain", code]);
        assert!(
            status == 0 && text.contains("Cure.") && list.contains(code),
            "{code}"
        );
    }
}

#[test]
fn saved_facts_give_the_same_answer_however_they_were_saved() {
    let path = in_crate("tests/saved/unlisted-card.json");
    let (status, expected) = run(&["check", "--from", &path]);
    assert!(
        status == 1 && expected.contains("use CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        "{expected}"
    );

    let clean = fs::read_to_string(path).unwrap();
    let utf16 = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let in_job_output =
        format!("Loading cuda/12\n{clean}srun: error: gpu01: task 0: Exited with exit code 1\n");
    for bytes in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        utf16,
        in_job_output.into_bytes(),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        assert_eq!(
            run(&["check", "--from", file.path().to_str().unwrap()]),
            (1, expected.clone())
        );
    }
}

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    for (arguments, cause) in [
        (
            &["explain", "mask-mismach"][..],
            "did you mean `mask-mismatch`?",
        ),
        (
            &["check", "--from", "/etc/passwd"],
            "/etc/passwd: not the output of `gpu-preflight check --json`",
        ),
        (
            &["selftest", "--from", "/etc/passwd"],
            "/etc/passwd: not the output of `gpu-preflight selftest --json`",
        ),
        (&["check", "--from", "/no/such"], "/no/such: No such file"),
        (&["check", "--config", "/etc/passwd"], "/etc/passwd:1: "),
        (
            &["check", "--", "no-such-program"],
            "no-such-program: no such program",
        ),
        (&["frobnicate"], "unrecognized subcommand"),
    ] {
        let (status, text) = run(arguments);
        assert!(status == 2 && text.contains(cause), "{arguments:?}: {text}");
    }
}

/// Any site's `selftest --json` can be added to that folder.
#[test]
fn the_checks_still_predict_what_each_saved_selftest_saw() {
    let reports: Vec<_> = fs::read_dir(in_crate("tests/selftests"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(!reports.is_empty());
    for path in reports {
        let (status, table) = run(&["selftest", "--from", path.to_str().unwrap()]);
        assert!(
            status == 0 && table.contains("agrees"),
            "{}: {table}",
            path.display()
        );
    }
}
