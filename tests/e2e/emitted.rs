//! Run after all the others, by `make test`.

use std::fs;

use preflight_core::code::Code;

use crate::harness::{can_run, emission_log};

#[test]
#[ignore = "it reads what the other tests saw"]
fn every_code_was_emitted_on_the_cluster() {
    if !can_run() {
        return;
    }
    let log = fs::read_to_string(emission_log()).unwrap();
    let is_unseen = |code: &&Code| !log.lines().any(|line| line == code.name());
    assert_eq!(
        Code::ALL.iter().filter(is_unseen).collect::<Vec<_>>(),
        [] as [&Code; 0]
    );
}
