//! What the plugin and the binary share. All of it can run as root, inside Slurm's processes.

pub mod arguments;
pub mod cgroup;
pub mod channel;
pub mod checker;
pub mod child;
pub mod claims;
pub mod code;
pub mod conf;
pub mod exchange;
pub mod file;
pub mod option;
pub mod pmi;
pub mod prolog;
pub mod release;
pub mod slurm;
pub mod state;
pub mod step;
pub mod text;
pub mod trust;
