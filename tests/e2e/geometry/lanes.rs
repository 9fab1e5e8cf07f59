//! A cluster on which rows run side by side, each on a pair of nodes of its own.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
    sync::Mutex,
    thread,
};

use serde_json::Value;

use super::row::{Row, Submission};
use crate::harness::{Cluster, Job, Site, repository};

/// Each node has an active adapter, mlx5_0, and one that is down.
const NODE_SETUP: &str = r#"rm /dev/nvidia-uvm-tools; mknod -m 666 /dev/nvidia-uvm-tools c 1 5
mkdir /dev/infiniband; mknod -m 666 /dev/infiniband/uverbs0 c 1 3
mount -t tmpfs -o mode=755 tmpfs /sys/class
for adapter in 'mlx5_0=4: ACTIVE' 'mlx5_1=1: DOWN'; do
  port=/sys/class/infiniband/${adapter%=*}/ports/1
  mkdir -p "$port"; echo "${adapter#*=}" >"$port/state"; echo InfiniBand >"$port/link_layer"
done"#;
const PREAMBLE: &str = r#"#!/bin/bash
export FIRST=$(hostname) RANKS=./rank OMP_NUM_THREADS=1
export C10D="--rdzv_backend=c10d --rdzv_endpoint=$FIRST:29400""#;
const RANK: &str = r#"#!/bin/bash
export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=${WORLD_SIZE:-$SLURM_NTASKS} MASTER_ADDR=${MASTER_ADDR:-$FIRST} MASTER_PORT=29600
exec python "$@""#;
const SECONDS_TO_TELL: f64 = 10.0;

fn with_folder(mut site: Site, from: &Path, to: &str) -> Site {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let place = format!("{to}/{}", entry.file_name().display());
        site = match entry.file_type().unwrap().is_dir() {
            true => with_folder(site, &entry.path(), &place),
            false => site.file(&place, fs::read(entry.path()).unwrap().trim_ascii_end()),
        };
    }
    site
}

pub fn site(lanes: usize) -> Site {
    let nodes: String = (1..=2 * lanes)
        .map(|node| format!("gpu{node:02} 0:a100 1:a100\n"))
        .collect();
    let partition = |lane| {
        format!(
            "PartitionName=lane{lane} Nodes=gpu[{:02}-{:02}] State=UP\n",
            2 * lane + 1,
            2 * lane + 2
        )
    };
    let declared = format!(
        "GresTypes=gpu\nNodeName=gpu[01-{:02}] CPUs=32 RealMemory=1000 Gres=gpu:2",
        2 * lanes
    );
    with_folder(
        Site::two_nodes(),
        &repository().join("tests/launch"),
        "/opt/launch",
    )
    .file("/opt/launch/programs/rank", RANK)
    .file("/etc/lab/nodes", nodes.trim_end())
    .file("/etc/lab/node-setup", NODE_SETUP)
    .file(
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nshadow: files\nhosts: files",
    )
    .file("/etc/slurm/nodes.conf", declared)
    .gres("Name=gpu File=/dev/nvidia[0-1] Flags=nvidia_gpu_env")
    .slurm(&(0..lanes).map(partition).collect::<String>())
}

pub struct Lanes<'a> {
    pub cluster: &'a Cluster,
    pub count: usize,
    /// The folders that have the packages' programs.
    pub path: String,
}

struct Run {
    job: Job,
    end: Value,
}

impl Run {
    fn outcome(&self) -> &'static str {
        let lines = self.job.stdout.lines();
        let trained: Vec<&str> = lines
            .filter_map(|line| Some(line.split_once("trained: ")?.1))
            .collect();
        let has_twins = trained.iter().collect::<HashSet<_>>().len() < trained.len();
        if self.end["hangs"] == true {
            "hangs"
        } else if self.end["state"] != "COMPLETED" || trained.is_empty() {
            "fails"
        } else if has_twins || trained[0].contains("too few") {
            "splits"
        } else {
            "works"
        }
    }

    fn codes(&self) -> Vec<&str> {
        let messages = self.job.stdout.split("gpu-preflight: ").skip(1);
        let mut codes: Vec<&str> = messages
            .filter_map(|it| it.split(['[', ']']).nth(1))
            .collect();
        codes.dedup();
        codes
    }

    fn differs_from(&self, outcome: &str, code: Option<&str>) -> Option<String> {
        let is_late = self.end["idle_when_told"].as_f64() > Some(SECONDS_TO_TELL);
        let is_right =
            outcome.contains(self.outcome()) && self.codes() == Vec::from_iter(code) && !is_late;
        (!is_right).then(|| {
            format!(
                "expected {outcome} {code:?}, and it {} {:?}{}",
                self.outcome(),
                self.codes(),
                self.job
            )
        })
    }
}

impl Lanes<'_> {
    fn run(&self, lane: usize, Submission { options, script }: &Submission) -> Run {
        let job = self.cluster.user(&format!(
            "cd $(mktemp -d -p ~); cp /opt/launch/programs/* .; export PATH={}:$PATH
             cat >job.sh <<'END_OF_SCRIPT'\n{PREAMBLE}\n{script}\nEND_OF_SCRIPT
             /opt/launch/run-job --partition=lane{lane} {options}",
            self.path
        ));
        let end = serde_json::from_str(job.succeeded().stdout.lines().last().unwrap()).unwrap();
        Run { job, end }
    }

    /// What `check` finds wrong with any of the items.
    fn each<T: Sync>(
        &self,
        items: &[T],
        check: impl Fn(usize, &T) -> Option<String> + Sync,
    ) -> Vec<String> {
        let (left, faults) = (Mutex::new(items.iter()), Mutex::new(Vec::new()));
        thread::scope(|scope| {
            for lane in 0..self.count {
                let (left, faults, check) = (&left, &faults, &check);
                let next = move || left.lock().unwrap().next();
                scope.spawn(move || {
                    while let Some(item) = next() {
                        let fault = check(lane, item);
                        faults.lock().unwrap().extend(fault);
                    }
                });
            }
        });
        faults.into_inner().unwrap()
    }

    /// Runs each row with the plugin, and then each job that its advice leads to.
    pub fn with_us(&self, rows: &[Row]) -> Vec<String> {
        let corrected: Mutex<HashMap<Submission, Vec<&str>>> = Mutex::default();
        let mut faults = self.each(rows, |lane, row| {
            let run = self.run(lane, &row.job);
            println!(
                "with     {:40} {:6} {:?} {}",
                row.name,
                run.outcome(),
                run.codes(),
                run.end
            );
            let help = run.job.stdout.split_once("  help: ");
            let help = help.and_then(|(_, rest)| rest.lines().next());
            // Advice without a command is for the program's own code.
            if let Some(help) = help.filter(|it| it.contains('`')) {
                let job = row.job.clone().following(help);
                corrected
                    .lock()
                    .unwrap()
                    .entry(job)
                    .or_default()
                    .push(row.name);
            }
            Some(format!(
                "{}: {}",
                row.name,
                run.differs_from(row.outcome, row.code)?
            ))
        });
        let mut corrected = Vec::from_iter(corrected.into_inner().unwrap());
        corrected.retain(|(job, _)| {
            !rows
                .iter()
                .any(|row| row.job == *job && row.outcome == "works" && row.code.is_none())
        });
        faults.extend(self.each(&corrected, |lane, (job, names)| {
            let run = self.run(lane, job);
            println!("followed {names:?}: {} {:?}", run.outcome(), run.codes());
            Some(format!(
                "the advice for {names:?}: {}",
                run.differs_from("works", None)?
            ))
        }));
        faults
    }

    /// Takes the plugin out of the cluster, for good.
    pub fn without_us(&self, rows: &[Row]) -> Vec<String> {
        self.cluster.admin(": >/etc/slurm/plugstack.conf");
        self.each(rows, |lane, row| {
            let run = self.run(lane, &row.job);
            println!("without  {:40} {}", row.name, run.outcome());
            Some(format!(
                "{}, without the plugin: {}",
                row.name,
                run.differs_from(row.outcome, None)?
            ))
        })
    }
}
