//! Writes a step's annotations on a thread of their own, each in this node's turn.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, Scope, ScopedJoinHandle},
    time::{Duration, Instant},
};

use host::syslog;
use preflight_core::{code::Code, model::config::Annotate, policy::Policy};
use wire::{option::Mode, step::Step};

use crate::annotation;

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
        let field = if policy.mode >= Mode::Warn {
            policy.config.annotate
        } else {
            Annotate::Off
        };
        Self {
            step,
            field,
            worker: None,
            due: Instant::now(),
        }
    }

    pub fn queue(&mut self, scope: &'scope Scope<'scope, '_>, codes: Vec<Code>) {
        if codes.is_empty() || self.field == Annotate::Off {
            return;
        }
        let (step, field) = (self.step, self.field);
        self.due = Instant::now() + annotation::turn(step.node_index);
        let (sender, _) = self.worker.get_or_insert_with(|| {
            let (sender, queued) = mpsc::channel();
            (
                sender,
                scope.spawn(move || write_in_turn(&queued, step, field)),
            )
        });
        let _ = sender.send(codes);
    }

    /// A later one is still written, if the job is there to take it.
    pub fn is_worth_waiting_for(&self) -> bool {
        self.worker.is_some() && self.due < Instant::now() + WORTH_WAITING
    }

    pub fn wait(&mut self) {
        if let Some((sender, worker)) = self.worker.take() {
            drop(sender);
            let _ = worker.join();
        }
    }
}

fn write_in_turn(queued: &Receiver<Vec<Code>>, step: &Step, field: Annotate) {
    while let Ok(mut codes) = queued.recv() {
        thread::sleep(annotation::turn(step.node_index));
        codes.extend(queued.try_iter().flatten());
        if let Err(cause) = annotation::annotate(step, field, &codes) {
            syslog::trouble(Some(step.job), &format!("not annotated: {cause}"));
        }
    }
}
