//! Writes a step's annotations on a thread of their own, each in this node's turn.
#![forbid(unsafe_code)]

use std::{
    sync::mpsc::{self, Sender},
    thread::{self, Scope, ScopedJoinHandle},
    time::{Duration, Instant},
};

use wire::{code::Code, option::Mode, step::Step};

use crate::{
    model::config::Annotate,
    output::{annotation, syslog},
    policy::Policy,
};

/// The step's end waits a second at most, so a later turn is not worth waiting for.
const WORTH_WAITING: Duration = Duration::from_millis(900);

pub struct Annotator<'scope> {
    step: &'scope Step,
    field: Annotate,
    worker: Option<(Sender<Vec<Code>>, ScopedJoinHandle<'scope, ()>)>,
    due: Instant,
}

impl<'scope> Annotator<'scope> {
    pub fn new(step: &'scope Step, policy: &Policy) -> Self {
        let field = if policy.mode >= Mode::Warn { policy.config.annotate } else { Annotate::Off };
        Self { step, field, worker: None, due: Instant::now() }
    }

    /// True if there was something to queue.
    pub fn queue(&mut self, scope: &'scope Scope<'scope, '_>, codes: Vec<Code>) -> bool {
        if codes.is_empty() || self.field == Annotate::Off {
            return false;
        }
        let (step, field) = (self.step, self.field);
        let turn = annotation::turn(step.node_index);
        self.due = Instant::now() + turn;
        let (sender, _) = self.worker.get_or_insert_with(|| {
            let (sender, queued) = mpsc::channel();
            let work = move || {
                while let Ok(first) = queued.recv() {
                    thread::sleep(turn);
                    let codes: Vec<Code> = [first].into_iter().chain(queued.try_iter()).flatten().collect();
                    if let Err(cause) = annotation::annotate(step, field, &codes) {
                        syslog::trouble(Some(step.job), &format!("not annotated: {cause}"));
                    }
                }
            };
            (sender, scope.spawn(work))
        });
        sender.send(codes).is_ok()
    }

    /// Waits for what is queued if its turn is near. A later one is still written, if the job is there to take it.
    pub fn wait_if_due(self) {
        if let Some((sender, worker)) = self.worker.filter(|_| self.due < Instant::now() + WORTH_WAITING) {
            drop(sender);
            let _ = worker.join();
        }
    }
}
