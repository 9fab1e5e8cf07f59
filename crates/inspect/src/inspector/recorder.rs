//! The inspector's end of its socket to the recorder, which does for it what only root may.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use preflight_core::model::{health::Target, record::Report};
use serde::de::DeserializeOwned;
use wire::{
    message::{Deadline, Notice, ToRecorder},
    protocol::Packets,
};

use crate::engine::AskNvml;

const FOR_ANSWER: Duration = Duration::from_millis(100);

pub struct Recorder {
    socket: Packets,
    /// Held from a question to its answer. After an answer is missed it is true, since the next to
    /// arrive could be that one. A thread that finds it held goes without its answer.
    is_out_of_step: Mutex<bool>,
}

impl Recorder {
    pub fn new(socket: Packets) -> Self {
        Self {
            socket,
            is_out_of_step: Mutex::new(false),
        }
    }

    pub fn record(&self, report: Report) {
        let _ = self
            .socket
            .send(&ToRecorder::Report(report.text()), Instant::now());
    }

    pub fn leave(&self, note: Notice) {
        let _ = self.socket.send(&ToRecorder::Leave(note), Instant::now());
    }

    /// In doubt it is new, since a message that is repeated does less harm than one that is lost.
    pub fn is_new_in_job(&self, key: &str) -> bool {
        self.ask(&ToRecorder::IsNewInJob(key.to_owned()), FOR_ANSWER)
            .unwrap_or(true)
    }

    pub fn for_nvml(self: &Arc<Self>) -> AskNvml {
        let recorder = Arc::clone(self);
        Box::new(move |targets: &[Target], limit| {
            let minors = targets
                .iter()
                .filter_map(|target| Some(target.minor?.minor()))
                .collect();
            let question = ToRecorder::Examine {
                minors,
                deadline: Deadline::after(limit),
            };
            recorder
                .ask(&question, limit + FOR_ANSWER)
                .unwrap_or_default()
        })
    }

    fn ask<T: DeserializeOwned>(&self, question: &ToRecorder, limit: Duration) -> Option<T> {
        let mut is_out_of_step = self.is_out_of_step.try_lock().ok()?;
        if *is_out_of_step {
            return None;
        }
        let deadline = Instant::now() + limit;
        let answer = self
            .socket
            .send(question, deadline)
            .and_then(|()| self.socket.receive(deadline));
        *is_out_of_step = answer.is_err();
        answer.ok()
    }
}
