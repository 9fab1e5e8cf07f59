//! Real jobs on the test cluster. `make test` runs these; docs/testing.md describes the cluster.

#[macro_use]
mod harness;

mod annotation;
mod audit;
mod commands;
mod driver;
mod emitted;
mod fabric;
mod faults;
mod gpus;
mod hardship;
mod healthy;
mod hung_files;
mod identity;
mod inspector;
mod kernels;
mod launches;
mod load;
mod matrix;
mod modes;
mod mpi_builds;
mod mpi_launch;
mod mpi_selector;
mod mpi_shell;
mod neighbours;
mod node;
mod numbering;
mod one_launch;
mod option;
mod packages;
mod pmi;
mod privacy;
mod prolog;
mod real_software;
mod releases;
mod report;
mod run;
mod selftest;
mod software;
mod task_prolog;
mod upgrade;
mod watcher;
