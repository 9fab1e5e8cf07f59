//! `report`: reads the logs, adds their records up, and renders the totals.

pub mod logs;
pub mod render;
pub mod totals;
