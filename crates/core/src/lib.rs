//! Facts in, findings out: the checks, the repairs and the policy. Nothing here reads the machine.
#![forbid(unsafe_code)]

pub mod checks;
pub mod code;
pub mod failure;
pub mod message;
pub mod model;
pub mod moment;
pub mod policy;
pub mod repair;
pub mod rules;
