//! `explain --log` on outputs as a help desk gets them.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use preflight_core::failure::lines;

fn explain(output: impl AsRef<[u8]>) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-preflight"));
    command
        .args(["explain", "--log", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(output.as_ref())
        .unwrap();
    let done = child.wait_with_output().unwrap();
    (
        done.status.code().unwrap(),
        String::from_utf8(done.stdout).unwrap(),
    )
}

const ERROR: &str = "RuntimeError: CUDA error: invalid device ordinal";

#[test]
fn each_symptom_is_named_if_it_tells_by_itself() {
    let mut rows = lines::rows();
    rows.dedup_by_key(|row| row.symptom);
    for row in rows {
        let (status, text) = explain(row.example);
        assert_eq!(
            status == 1,
            row.symptom.tells_by_itself(),
            "{}",
            row.example
        );
        assert_eq!(
            status == 1,
            text.contains(row.symptom.meaning()),
            "{}",
            row.example
        );
    }
}

#[test]
fn a_line_is_found_wherever_a_chunk_ends() {
    for before in ((1 << 20) - ERROR.len() - 1..=1 << 20).step_by(7) {
        let (status, text) = explain(format!("{}{ERROR}\n", "\n".repeat(before)));
        assert!(
            status == 1 && text.starts_with(&format!("line {}: {ERROR}\n", before + 1)),
            "{text}"
        );
    }
    let endless = "=".repeat((1 << 20) - 30);
    assert!(
        explain(format!("{endless}{ERROR}{endless}"))
            .1
            .contains("gpu-ordinal")
    );
}

#[test]
fn a_ticket_reads_the_same_however_it_was_saved() {
    let clean = explain(format!("epoch 1\n{ERROR}\n"));
    assert!(clean.1.contains("likely: gpu-ordinal: "), "{}", clean.1);
    assert_eq!(
        explain(format!("epoch 1\r\n\x1b[31m{ERROR}\x1b[0m\r\n")),
        clean
    );
    let utf16: Vec<u8> = format!("\u{feff}epoch 1\r\n{ERROR}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(explain(utf16), clean);
}

#[test]
fn a_failure_of_the_jobs_own_and_a_binary_have_no_cause() {
    assert_eq!(
        explain("KeyError: 'lr'\nsrun: error: gpu01: task 0: Exited with exit code 1\n").0,
        0
    );
    assert_eq!(explain(format!("\x7fELF\0{ERROR}\0")).0, 0);
}
