//! Whether a launch fits what Slurm granted, and the network that the node has.

pub mod correction;
mod launcher;
mod lone_rank;
#[cfg(test)]
mod tests;

pub use self::{
    launcher::{LONG_WAIT, SHORT_WAIT, busy_port, nested, no_address},
    lone_rank::small_world,
};
use crate::model::{finding::Finding, geometry::Geometry};

/// The one thing that is wrong with how the ranks are started and meet.
pub fn fault(geometry: &Geometry) -> Option<Finding> {
    match (&geometry.launcher, geometry.lone_rank) {
        (Some(launcher), _) => launcher::fault(launcher, &geometry.layout),
        (None, Some(rank)) => Some(lone_rank::fault(rank, geometry)),
        (None, None) => None,
    }
}

/// "1 node", "2 nodes".
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
