//! The inspector's work once the tasks have started: it sees what a GPU step really loads, and when
//! a terminal's MPI connection is used up. It only reads.

mod judge;
mod process_table;
mod terminal;

use std::{
    fs::File,
    io::{IsTerminal, Write},
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use host::node_facts::NodeFacts;
use preflight_core::{
    code::{Code, Severity},
    model::environment::Environment,
    policy::Policy,
};
use wire::{
    message::{Question, Text},
    observation::Observation,
    option::Mode,
    step::Step,
};

use self::{
    judge::Judge,
    process_table::{ProcessTable, TICK},
    terminal::Terminal,
};
use crate::{engine::Engine, inspector::Recorder, members::Members, mpi::surroundings};

/// The first task's stderr.
struct Output {
    file: File,
    /// For a terminal, where text that arrives unasked would land in an editor or a prompt.
    held: Mutex<String>,
}

impl Output {
    fn print(&self, text: &str) {
        let _ = (&self.file).write_all(text.as_bytes());
    }

    fn print_or_hold(&self, text: &str) {
        if !self.file.is_terminal() {
            self.print(text);
        } else if let Ok(mut held) = self.held.lock() {
            held.push_str(text);
        }
    }
}

/// The step as its first task found it.
struct Origin {
    step: Step,
    policy: Policy,
    recorder: Arc<Recorder>,
    pid: u32,
    environment: Environment,
    observation: Observation,
}

pub struct Watcher {
    output: Arc<Output>,
    terminal: Option<Arc<Terminal>>,
    /// Until the processes are first looked at. A step that ends sooner pays nothing for that.
    waiting: Option<(Instant, Origin)>,
}

impl Watcher {
    /// `None` if the step needs none.
    pub fn prepare(
        Engine { step, policy, .. }: &Engine,
        recorder: &Arc<Recorder>,
        question: &Question,
        stderr: File,
        pmi_socket: Option<OwnedFd>,
    ) -> Option<Self> {
        if !policy.config.watch {
            return None;
        }
        let environment = Environment::new(Text::words(question.environment.clone()));
        let output = Arc::new(Output {
            file: stderr,
            held: Mutex::default(),
        });
        let may_warn = policy.mode >= Mode::Warn
            && policy.severity(Code::PmiUsedUp) >= Some(Severity::Warning);
        let mut terminal = None;
        if may_warn && surroundings::is_terminal(&environment, &question.observation) {
            terminal = pmi_socket.and_then(Terminal::listen).map(Arc::new);
        }
        if let Some(terminal) = terminal.clone() {
            let (step, policy, output, task) = (
                step.clone(),
                policy.clone(),
                Arc::clone(&output),
                question.pid,
            );
            let _ =
                thread::Builder::new().spawn(move || terminal.watch(&step, task, &policy, &output));
        }
        if step.gpus.is_none() {
            return terminal.is_some().then_some(Self {
                output,
                terminal,
                waiting: None,
            });
        }
        let origin = Origin {
            step: step.clone(),
            policy: policy.clone(),
            recorder: Arc::clone(recorder),
            pid: question.pid,
            environment,
            observation: question.observation.clone(),
        };
        Some(Self {
            output,
            terminal,
            waiting: Some((Instant::now() + TICK, origin)),
        })
    }

    pub fn due(&self) -> Option<Instant> {
        self.waiting.as_ref().map(|(due, _)| *due)
    }

    pub fn start_if_due(&mut self) {
        if let Some((_, origin)) = self.waiting.take_if(|(due, _)| Instant::now() >= *due) {
            let output = Arc::clone(&self.output);
            let _ = thread::Builder::new().spawn(move || watch(origin, &output));
        }
    }

    /// Prints what was held back. Only a terminal has any, and that cannot hang as a file can.
    pub fn finish(self) {
        if let Some(terminal) = &self.terminal {
            terminal.finish(&self.output);
        }
        if let Ok(held) = self.output.held.lock()
            && !held.is_empty()
        {
            self.output.print(&held);
        }
    }
}

fn watch(
    Origin {
        step,
        policy,
        recorder,
        pid,
        environment,
        observation,
    }: Origin,
    output: &Output,
) {
    let mut processes = ProcessTable::new(Members::of_step(&step));
    let engine = Engine::new(step, policy, NodeFacts::default(), recorder.for_nvml());
    let mut judge = Judge::new(engine, pid, environment, observation);
    loop {
        let sweep = processes.sweep();
        if let Some((report, text)) = judge.consider(&sweep, &processes) {
            recorder.record(report);
            output.print_or_hold(&text);
        }
        thread::sleep(sweep.pause);
    }
}
