//! What `audit` reads and prints. Its checks are with the others.

pub mod survey;
pub mod text;
