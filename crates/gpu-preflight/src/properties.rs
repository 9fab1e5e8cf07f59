//! Properties of the parsers, on seeded random input.

use std::{fs, path::Path};

use host::{gres, hostlist};
use inspect::{elf::Elf, ld_cache};
use preflight_core::{
    code::Code,
    model::{
        finding::Finding,
        record::{Record, Report},
    },
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config as Runner, RngSeed},
};
use wire::conf;

use crate::report::logs::{Item, line};

/// Text made of `pieces`, which reaches deeper into a parser than random characters do.
fn made_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..14).prop_map(|pieces| pieces.concat())
}

/// `bytes`, cut short or not, with a few of them changed.
fn damaged(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    (
        vec(
            (
                any::<Index>(),
                select(&[0, 1, 0x7f, 0xff][..]),
                any::<bool>(),
            ),
            0..12,
        ),
        any::<Option<Index>>(),
    )
        .prop_map(move |(changes, cut)| {
            let mut bytes = bytes.clone();
            for (at, byte, in_headers) in changes {
                let at = at.index(if in_headers {
                    bytes.len().min(1024)
                } else {
                    bytes.len()
                });
                bytes[at] = byte;
            }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            bytes
        })
}

fn record_line() -> Vec<u8> {
    let findings = vec![Finding::new(Code::GpuLost, "it has fallen off the bus")];
    let heading = Record {
        job: Some(7),
        node: "gpu01".into(),
        ..Record::default()
    };
    heading
        .with(Report {
            findings,
            ..Report::default()
        })
        .line()
        .into_bytes()
}

proptest! {
    #![proptest_config(Runner { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Runner::default() })]

    #[test]
    fn a_host_list_contains_just_what_it_expands_to(
        list in made_of(&["n", "gpu", "[1-3]", "[08-11]", "[0,7]", "0", ",", "[", "]", "-"]),
        other in made_of(&["n", "gpu", "0", "1", "8"]),
    ) {
        if let Some(names) = hostlist::expand(&list) {
            prop_assert!(names.iter().take(50).all(|name| hostlist::contains(&list, name)));
            prop_assert_eq!(hostlist::contains(&list, &other), names.contains(&other));
        }
    }

    #[test]
    fn any_gres_conf_gives_an_error_or_no_more_gpus_than_slurm_conf_declares(text in made_of(&[
        "\nName=gpu ", "\nNodeName=n[1-2] Name=GPU ", "File=/dev/nvidia", "MultipleFiles=", "[0-3] ", "1 ", "Type=a ", "\\\n", "#", "\"", "=", "[", "\\",
    ])) {
        let read = |text: &str| conf::Conf(conf::lines(Path::new("conf"), text).collect());
        match gres::list(&read("GresTypes=gpu\nNodeName=n1 Gres=gpu:3"), &read(&text), "n1") {
            Ok(gres) => prop_assert!(gres.entries.len() <= 3),
            Err(cause) => prop_assert!(cause.starts_with("conf:"), "{}", cause),
        }
    }

    #[test]
    fn a_damaged_elf_file_is_read_or_named(bytes in damaged(fs::read("/bin/true").unwrap())) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        let read = Elf::open(file.path()).and_then(|mut elf| {
            elf.interpreter()?;
            elf.linking()?;
            elf.find_import(|_| true)?;
            elf.section_holds(".rodata", [b"x"])
        });
        prop_assert!(read.err().is_none_or(|error| error.to_string().contains(file.path().to_str().unwrap())));
    }

    #[test]
    fn a_damaged_cache_gives_only_paths_that_it_holds(bytes in damaged(fs::read("/etc/ld.so.cache").unwrap())) {
        for path in ld_cache::paths(&bytes, "libc.so.6".as_ref()) {
            prop_assert!(memchr::memmem::find(&bytes, path.as_os_str().as_encoded_bytes()).is_some());
        }
    }

    #[test]
    fn a_record_is_one_harmless_line_that_reads_back(texts in vec(r"(?s).{0,900}", 1..6), code in select(Code::ALL)) {
        let finding = Finding { message: texts[0].clone(), evidence: texts.clone(), ..Finding::new(code, "") };
        let line = Record::default().with(Report { findings: vec![finding; 3], ..Report::default() }.cleaned()).line();
        prop_assert!(line.len() < 8000 && !line.contains(char::is_control));
        prop_assert_eq!(serde_json::from_str::<Record>(&line).unwrap().line(), line);
    }

    #[test]
    fn a_damaged_log_line_is_a_record_only_if_it_is_still_json(bytes in damaged(record_line())) {
        let mut records = 0;
        line::read(&bytes, &mut |item| records += usize::from(matches!(item, Item::Record(_))));
        let is_json = serde_json::from_str::<serde_json::Value>(&String::from_utf8_lossy(&bytes)).is_ok();
        prop_assert!(records <= usize::from(is_json) && (records == 1 || bytes != record_line()));
    }
}
