//! A summary for a terminal, a browser or Prometheus.

pub mod html;
pub mod progress;
pub mod prometheus;
mod tables;
pub mod terminal;
