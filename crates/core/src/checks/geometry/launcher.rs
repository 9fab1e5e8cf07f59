//! A launcher's settings against the step that starts it.
//!
//! A node sees only its own launchers. So it concludes something of the others only where every
//! task has the same words, or where its own settings cannot work whatever theirs are.

use super::{
    correction::{Correction, FIRST_NODE, request, tasks_on_each_node},
    counted,
};
use crate::{
    code::{Code, Grade},
    model::{
        finding::Finding,
        geometry::{Host, Kind, Launcher, Layout, Meeting, Settings},
    },
};

/// The seconds of idleness that confirm a hang which was predicted, and one that another step or
/// job could still end.
pub const SHORT_WAIT: u64 = 2;
pub const LONG_WAIT: u64 = 120;

struct Case<'a> {
    launcher: &'a Launcher,
    settings: &'a Settings,
    layout: &'a Layout,
    name: &'static str,
}

pub fn fault(launcher: &Launcher, layout: &Layout) -> Option<Finding> {
    let case = Case::of(launcher, layout);
    if case.is_repeated() {
        // One node speaks for a step of any size.
        return (layout.node_index == 0).then(|| nested(launcher, layout));
    }
    let checks = [
        Case::has_no_address,
        Case::cannot_start,
        Case::runs_apart,
        Case::meets_itself,
        Case::has_wrong_rank,
        Case::has_too_many,
        Case::finds_port_taken,
        Case::waits_in_vain,
    ];
    checks.iter().find_map(|check| check(&case))
}

pub fn nested(launcher: &Launcher, layout: &Layout) -> Finding {
    let case = Case::of(launcher, layout);
    let Case { name, settings, .. } = case;
    let here = launcher.copies.here;
    let tasks = format!("the step has {} on this node", counted(here, "task"));
    let finding = Finding::new(
        Code::LauncherNested,
        format!("every task starts {name}, and each {name} starts all the workers"),
    );
    if settings.meeting == Meeting::Remote || launcher.kind == Kind::Mpirun {
        return finding
            .graded(Grade::Likely)
            .evidence([format!(
                "the step has {}, so the program runs that many times",
                counted(layout.tasks, "task")
            )])
            .help(format!(
                "start `{name}` from the batch script, without srun"
            ));
    }
    if launcher.kind == Kind::Ray {
        return finding
            .graded(Grade::Likely)
            .evidence([tasks])
            .help(request(layout, &tasks_on_each_node(layout, 1)));
    }
    let (grade, effect) = match settings.meeting {
        Meeting::Alone => (
            Grade::Likely,
            "each runs the same work by itself".to_owned(),
        ),
        Meeting::Ranked(_) if settings.most == 1 => (
            Grade::Certain,
            format!("they all listen at port {}", settings.port),
        ),
        Meeting::Ranked(rank) => (Grade::Certain, format!("they all take node rank {rank}")),
        _ if launcher.count_in(layout) > settings.most => (
            Grade::Certain,
            format!(
                "{} has room for {}",
                case.nodes_flag(),
                counted(settings.most, "launcher")
            ),
        ),
        _ => (
            Grade::Certain,
            "each numbers its workers' GPUs from 0".to_owned(),
        ),
    };
    let mut correction = case.correction();
    if layout.is_bound() {
        correction = correction.with_workers(layout.gpus_here);
    } else if settings.workers == Some(1) {
        correction = correction.with_workers(here);
    }
    finding
        .graded(grade)
        .evidence([format!("{tasks}, and {effect}")])
        .help(correction.help())
}

pub fn no_address(launcher: &str) -> Finding {
    let message = format!("{launcher} cannot start, since its address is empty or a list");
    Finding::new(Code::RendezvousUnreachable, message).evidence([
        "a task has only the variables that were exported, and SLURM_NODELIST names all the nodes",
    ])
}

pub fn busy_port(launcher: &Launcher, layout: &Layout) -> Finding {
    let case = Case::of(launcher, layout);
    let port = case.settings.port;
    let finding = Finding::new(
        Code::RendezvousUnreachable,
        format!("{} cannot listen at port {port}, which is taken", case.name),
    );
    if launcher.copies.here > 1 {
        let cure = if launcher.kind == Kind::Torchrun {
            "--standalone"
        } else {
            "a port of its own"
        };
        return finding
            .evidence([format!(
                "{} on this node use it for separate runs",
                counted(launcher.copies.here, "task")
            )])
            .help(format!("give each `{cure}`"));
    }
    Finding {
        // Its holder may let go of it in time.
        provisional: true,
        ..finding
            .evidence([
                "another program on this node listens there, such as another job's launcher",
            ])
            .help(case.correction().with_port_of_job().help())
    }
}

impl<'a> Case<'a> {
    fn of(launcher: &'a Launcher, layout: &'a Layout) -> Self {
        Self {
            launcher,
            settings: &launcher.settings,
            layout,
            name: launcher.kind.name(),
        }
    }

    fn correction(&self) -> Correction<'a> {
        Correction::of(self.launcher, self.layout)
    }

    fn found(&self, code: Code, message: String, evidence: String) -> Finding {
        let file = self.launcher.spelling.config_file.iter();
        Finding::new(code, message)
            .evidence([evidence])
            .evidence(file.map(|file| format!("what no option sets is from {file}")))
            .help(self.correction().help())
    }

    fn nodes_flag(&self) -> String {
        let Settings { least, most, .. } = self.settings;
        match self.launcher.kind {
            Kind::Accelerate => format!("num_machines={most}"),
            Kind::Deepspeed => format!("--num_nodes={most}"),
            _ if least == most => format!("--nnodes={most}"),
            _ => format!("--nnodes={least}:{most}"),
        }
    }

    fn rank_flag(&self, rank: u32) -> String {
        match self.launcher.kind {
            Kind::Accelerate => format!("machine_rank={rank}"),
            _ => format!("--node_rank={rank}"),
        }
    }

    fn step_nodes(&self) -> String {
        counted(self.layout.nodes, "node")
    }

    /// A script may treat the first node apart, as by having it meet at localhost. What the second
    /// is given stands for the rest.
    fn speaks_for_step(&self) -> bool {
        let is_alike = self.launcher.copies.are_identical || self.layout.nodes == 1;
        self.layout.node_index == u32::from(!is_alike)
    }

    fn is_repeated(&self) -> bool {
        let Launcher { copies, kind, .. } = self.launcher;
        if self.settings.meeting == Meeting::Remote || *kind == Kind::Mpirun {
            let is_everywhere = copies.are_identical && self.layout.tasks > 1;
            return copies.do_same_work && (copies.here > 1 || is_everywhere);
        }
        copies.here > 1
            && match self.settings.meeting {
                Meeting::Ranked(_) if self.settings.most > 1 => true,
                Meeting::Dynamic => self.launcher.count_in(self.layout) > self.settings.most,
                _ => copies.do_same_work,
            }
    }

    fn has_no_address(&self) -> Option<Finding> {
        (self.settings.has_no_address && self.speaks_for_step())
            .then(|| no_address(self.name).help(self.correction().help()))
    }

    fn cannot_start(&self) -> Option<Finding> {
        let Self { name, settings, .. } = self;
        let flag = self.nodes_flag();
        let (message, evidence) = if settings.lacks_hosts {
            (
                format!("{name} knows of no node but this one"),
                format!("it has {flag}, and no hostfile"),
            )
        } else if settings.workers == Some(0) && self.launcher.kind == Kind::Accelerate {
            (
                format!("{name} has no worker to start"),
                format!("num_processes counts those of all machines, and is less than {flag}"),
            )
        } else {
            return None;
        };
        self.speaks_for_step()
            .then(|| self.found(Code::LauncherMismatch, message, evidence))
    }

    fn runs_apart(&self) -> Option<Finding> {
        let Self { name, settings, .. } = self;
        let copies = &self.launcher.copies;
        let is_own_run = match settings.meeting {
            Meeting::Alone => settings.least == 1 || settings.stays_single,
            Meeting::Ranked(0) => settings.most == 1,
            // An elastic run starts with as few as it may.
            Meeting::Dynamic => settings.least == 1 && settings.host == Host::Loopback,
            _ => false,
        };
        let is_copy = copies.do_same_work || settings.stays_single;
        if !is_own_run || !is_copy || self.layout.nodes == 1 || !self.speaks_for_step() {
            return None;
        }
        if self.launcher.kind == Kind::Ray {
            return Some(
                Finding::new(Code::LauncherMismatch, format!("each of the step's {} starts a Ray cluster of its own", self.step_nodes()))
                    .graded(Grade::Likely)
                    .evidence([if settings.meeting == Meeting::Alone { "every task runs `ray start --head`" } else { "every task looks for the head at localhost" }])
                    .help(format!("start the head with `srun --nodes=1 --ntasks=1`, and the other nodes with `ray start --address={FIRST_NODE}:{}`", settings.port)),
            );
        }
        let setting = match (self.launcher.kind, settings.meeting) {
            _ if settings.stays_single => {
                "with one GPU and no --multi_gpu it starts one plain process".to_owned()
            }
            (Kind::Deepspeed, _) => "it has no hostfile".to_owned(),
            (Kind::Torchrun, Meeting::Alone) => format!(
                "it has --standalone or a free port, and {}",
                self.nodes_flag()
            ),
            (_, Meeting::Dynamic) => {
                format!("it has {}, and meets at localhost", self.nodes_flag())
            }
            _ => format!("it has {}", self.nodes_flag()),
        };
        let message = format!(
            "{name} knows of 1 node and the step has {}, so each runs the same work by itself",
            self.layout.nodes
        );
        Some(
            self.found(Code::LauncherMismatch, message, setting)
                .graded(Grade::Likely),
        )
    }

    fn meets_itself(&self) -> Option<Finding> {
        let Self {
            name,
            settings,
            layout,
            ..
        } = self;
        let here = self.launcher.copies.here.max(layout.tasks_here);
        let is_given_host = matches!(settings.meeting, Meeting::Ranked(_) | Meeting::Dynamic);
        let (is_cut_off, evidence) = match (settings.meeting, settings.host) {
            (Meeting::Alone, _) if !settings.stays_single => (
                settings.least > 1,
                "with --standalone or port 0 it meets at localhost, on a port that no other knows"
                    .to_owned(),
            ),
            // It may be the second node that listens.
            (Meeting::Ranked(0), Host::Loopback) if !self.launcher.copies.are_identical => (
                layout.nodes > 1 && settings.least > here && self.launcher.copies.share_settings,
                "it meets at localhost, which is another machine on each node".to_owned(),
            ),
            (_, Host::Loopback) if is_given_host => (
                layout.nodes > 1 && settings.least > here,
                "it meets at localhost, which is another machine on each node".to_owned(),
            ),
            (Meeting::Ranked(rank @ 1..), Host::ThisNode) => (
                layout.nodes > 1 && here == 1 && rank < settings.most,
                format!(
                    "it has {}, and looks for rank 0 on its own node",
                    self.rank_flag(rank)
                ),
            ),
            _ => return None,
        };
        let message = format!(
            "{name} will wait for {}, which cannot reach each other",
            counted(settings.least, "node")
        );
        (is_cut_off && self.speaks_for_step())
            .then(|| self.found(Code::RendezvousUnreachable, message, evidence))
    }

    fn has_wrong_rank(&self) -> Option<Finding> {
        let Self {
            name,
            settings,
            layout,
            ..
        } = self;
        let Meeting::Ranked(rank) = settings.meeting else {
            return None;
        };
        let (given, nodes) = (self.rank_flag(rank), self.nodes_flag());
        let is_identical = self.launcher.copies.are_identical;
        if rank >= settings.most {
            let is_first = if is_identical {
                layout.node_index == 0
            } else {
                rank == settings.most
            };
            let message = format!("{name} has a node rank that its run has no room for");
            let evidence = format!(
                "it has {given} and {nodes}, and the step has {}",
                self.step_nodes()
            );
            return is_first.then(|| self.found(Code::LauncherMismatch, message, evidence));
        }
        // Rank 0 is the one that listens, so it cannot be away from the address.
        let is_misplaced =
            rank == 0 && matches!(settings.host, Host::OtherNodeOfJob | Host::OtherAddress);
        // Under mpirun, the other nodes are in other steps.
        let spans_nodes =
            layout.nodes > 1 || (is_misplaced && settings.host == Host::OtherNodeOfJob);
        let is_shared = settings.most > 1 && spans_nodes && (is_identical || is_misplaced);
        let message = format!(
            "{name} has the same node rank on several nodes, and will wait for the other ranks"
        );
        let evidence = if is_identical && layout.nodes > 1 {
            format!("all {} have {given}", self.step_nodes())
        } else {
            format!("it has {given}, and meets at another node")
        };
        (is_shared && self.speaks_for_step())
            .then(|| self.found(Code::LauncherMismatch, message, evidence))
    }

    fn has_too_many(&self) -> Option<Finding> {
        let Self {
            name,
            settings,
            layout,
            ..
        } = self;
        let count = self.launcher.count_in(layout);
        let is_left_out = settings.meeting == Meeting::Dynamic
            && count > settings.most
            && !matches!(settings.host, Host::Loopback)
            && self.launcher.copies.share_settings
            && !self.launcher.copies.ask_own_name
            && !settings.restarts;
        let message = format!(
            "{name} has room for {}, and the others will wait until they fail",
            counted(settings.most, "node")
        );
        let evidence = format!(
            "it has {}, and the step starts it {count} times",
            self.nodes_flag()
        );
        (is_left_out && self.speaks_for_step())
            .then(|| self.found(Code::LauncherMismatch, message, evidence))
    }

    fn finds_port_taken(&self) -> Option<Finding> {
        let Self {
            launcher, settings, ..
        } = self;
        // On one node a launcher may look for a free port. If it does not, it dies at once.
        let keeps_port =
            settings.most > 1 || (settings.names_port && launcher.kind != Kind::Accelerate);
        let is_shared = launcher.copies.here > 1
            && launcher.kind == Kind::Torchrun
            && self.layout.node_index == 0;
        (settings.meeting == Meeting::Ranked(0)
            && (is_shared || (launcher.is_port_taken && keeps_port)))
            .then(|| busy_port(launcher, self.layout))
    }

    fn waits_in_vain(&self) -> Option<Finding> {
        let Self {
            name,
            settings,
            layout,
            launcher,
        } = self;
        let wait = launcher.wait.filter(|wait| wait.seconds >= SHORT_WAIT)?;
        let is_long = wait.seconds >= LONG_WAIT;
        let waited = format!(
            "it has been idle for {} s, and has started no worker",
            wait.seconds
        );
        let confirmed = |code, message, evidence| {
            Some(
                self.found(code, message, evidence)
                    .evidence([&waited])
                    .graded(Grade::Likely),
            )
        };

        let is_foreign = matches!(settings.host, Host::OtherName | Host::OtherAddress);
        if is_foreign && !wait.is_connected && wait.is_on_first_node {
            let message = format!("{name} waits at an address that does not answer");
            let evidence = format!(
                "the address is not known as a node of this job, and it has no connection at port {}",
                settings.port
            );
            return confirmed(Code::RendezvousUnreachable, message, evidence);
        }
        if launcher.copies.draw_meeting
            && settings.least > layout.tasks_here
            && layout.node_index == 1
        {
            let message = format!("{name} waits for nodes that have each drawn another port or id");
            let evidence =
                "the random number is drawn in the script that every task runs".to_owned();
            return confirmed(Code::RendezvousUnreachable, message, evidence);
        }
        if launcher.is_port_taken && settings.meeting == Meeting::Dynamic && is_long {
            return Some(
                busy_port(launcher, layout)
                    .evidence([waited])
                    .graded(Grade::Likely),
            );
        }
        let most_here = launcher.count_in(layout).max(layout.tasks);
        // Connected to a store outside, it may be one of several jobs.
        let may_be_joined = !wait.is_alone || (is_foreign && wait.has_peer);
        if settings.least > most_here && layout.node_index == 0 && (is_long || !may_be_joined) {
            let message = format!(
                "{name} waits for {}, and nothing starts the others",
                counted(settings.least, "node")
            );
            let evidence = if layout.is_batch_step {
                format!(
                    "it has {}, and the batch script runs it once, without srun",
                    self.nodes_flag()
                )
            } else {
                format!(
                    "it has {}, and the step has {}",
                    self.nodes_flag(),
                    self.step_nodes()
                )
            };
            return confirmed(Code::LauncherMismatch, message, evidence);
        }
        let hosts_itself =
            settings.host == Host::ThisNode && !wait.has_peer && settings.least > layout.tasks_here;
        if hosts_itself && layout.node_index == 1 && (launcher.copies.ask_own_name || is_long) {
            let message =
                format!("{name} waits at its own node's address, where no other node has come");
            let evidence = "this is not the step's first node; a name that each task looks up is another on each node".to_owned();
            return confirmed(Code::RendezvousUnreachable, message, evidence);
        }
        None
    }
}
