//! Real builds under each `--mpi`: the prediction against what happens, and then the repair.

use crate::harness::{
    Cluster, Job, Site, codes,
    mpi::{OPT_IN, RANKS, SINGLETONS, builds, installed},
};

const TYPES: [&str; 3] = ["none", "pmi2", "pmix"];

struct Build {
    /// Shell commands that set it up.
    module: String,
    hello: String,
}

impl Build {
    fn debians() -> Vec<Self> {
        ["hello-openmpi", "hello-mpich"]
            .map(|hello| Self {
                module: ":".into(),
                hello: hello.into(),
            })
            .into()
    }

    fn named(name: &str) -> Self {
        let folder = installed(name);
        Self {
            module: format!(". {folder}/module"),
            hello: format!("{folder}/hello"),
        }
    }

    fn srun(&self, cluster: &Cluster, options: &str) -> Job {
        cluster.job(&format!(
            "{}; timeout 100 srun -K {options} {}",
            self.module, self.hello
        ))
    }

    /// Launches it in a cluster that only warns and whose default is none.
    fn is_predicted(&self, cluster: &Cluster, kind: &str) {
        let job = self.srun(
            cluster,
            &if kind == "none" {
                "-N2".to_owned()
            } else {
                format!("-N2 --mpi={kind}")
            },
        );
        let mut lines: Vec<&str> = job
            .stdout
            .lines()
            .filter(|line| line.starts_with("rank "))
            .collect();
        lines.sort_unstable();
        let (happened, records): (_, &[&str]) = match job.status {
            0 if lines == RANKS => ("works", &[]),
            0 if lines == SINGLETONS => ("solo", &["error pmi-singletons"]),
            status if lines.is_empty() && ![0, 124].contains(&status) => {
                ("aborts", &["error pmi-mismatch"])
            }
            _ => panic!("{job}"),
        };
        let mut found = codes(&cluster.records(&job));
        found.dedup();
        assert_eq!(found, records, "{job}");
        if TYPES.contains(&kind) {
            let check = cluster.user(&format!(
                "{}; gpu-preflight check --json -- {}",
                self.module, self.hello
            ));
            assert_eq!(
                check.json()["facts"]["program"]["mpi"][kind],
                happened,
                "{job}"
            );
        }
    }
}

fn warning_cluster() -> Site {
    Site::two_nodes().plugin("optional", "mode=warn")
}

fn all_are_predicted(builds: &[Build]) {
    let cluster = start!(warning_cluster());
    for kind in TYPES
        .into_iter()
        .filter(|kind| *kind != "pmix" || cluster.has_mpi_type(kind))
    {
        builds
            .iter()
            .for_each(|build| build.is_predicted(&cluster, kind));
    }
}

fn all_are_repaired(builds: &[Build]) {
    for default in TYPES {
        let cluster = start!(
            Site::two_nodes()
                .config(OPT_IN)
                .slurm(&format!("MpiDefault={default}"))
        );
        for build in builds {
            let without = build.srun(&cluster, "-N2 --gpu-preflight=off");
            let job = build.srun(&cluster, "-N2");
            job.succeeded().printed(&RANKS);
            assert_eq!(
                job.stderr.contains("gpu-preflight:"),
                !without.stdout.contains(RANKS[1]),
                "{job}{without}"
            );
        }
    }
}

#[test]
fn debians_builds_are_predicted() {
    all_are_predicted(&Build::debians());
}

#[test]
fn debians_builds_start_whatever_the_default() {
    all_are_repaired(&Build::debians());
}

#[test]
#[ignore = "make test-real"]
fn other_builds_are_predicted() {
    all_are_predicted(&builds().map(Build::named).collect::<Vec<_>>());
}

#[test]
#[ignore = "make test-real"]
fn other_builds_start_whatever_the_default() {
    all_are_repaired(&builds().map(Build::named).collect::<Vec<_>>());
}

#[test]
#[ignore = "make test-real"]
fn intel_is_predicted_under_each_client_library() {
    let cluster = start!(warning_cluster());
    for name in builds().filter(|name| name.starts_with("intel")) {
        Build::named(name).is_predicted(&cluster, "pmix_v4");
        for client in ["libpmi.so.0", "libpmi2.so.0", "libpmix.so.2"] {
            let mut build = Build::named(name);
            build.module += &format!("; export I_MPI_PMI_LIBRARY=$(echo /usr/lib/*/{client})");
            TYPES
                .iter()
                .for_each(|kind| build.is_predicted(&cluster, kind));
        }
    }
}

#[test]
#[ignore = "make test-real"]
fn intel_gets_a_client_library_where_srun_has_not_chosen() {
    let cluster = start!(Site::two_nodes().config(OPT_IN));
    for build in builds()
        .filter(|name| name.starts_with("intel"))
        .map(Build::named)
    {
        // An abbreviation keeps the selector out.
        for options in ["-N2 --unbuf", "-N2 --mpi=pmix_v4"] {
            let job = build.srun(&cluster, options);
            job.printed(&RANKS)
                .told(&["fixed[pmi-singletons]"; 2])
                .says("I_MPI_PMI_LIBRARY from unset");
        }
    }
}

#[test]
#[ignore = "make test-real"]
fn every_build_starts_alone_under_every_type() {
    let cluster = start!(Site::new());
    for build in builds().map(Build::named) {
        for kind in TYPES {
            build
                .srun(&cluster, &format!("-n1 --mpi={kind}"))
                .succeeded()
                .printed(&["rank 0 of 1"]);
        }
    }
}

#[test]
#[ignore = "make test-real"]
fn every_mpirun_is_told_from_the_other_familys() {
    let cluster = start!(Site::new());
    for name in builds() {
        let (Build { module, hello }, folder) = (Build::named(name), installed(name));
        let foreign = if name.starts_with("openmpi") {
            "hello-mpich"
        } else {
            "hello-openmpi"
        };
        let check = |program| {
            cluster.user(&format!(
                "{module}; gpu-preflight check -- {folder}/bin/mpirun -n 2 {program}"
            ))
        };
        check(foreign).says("error[mpi-launcher-mismatch]");
        check(&hello).succeeded().says("works with");
    }
}
