//! The part that answers every task of one step on one node, and then watches the step. It runs as
//! the user, outside the job's cgroups, and executes nothing.
//!
//! This thread touches no user's file and never writes to one, so it always sees the step end.

mod recorder;
mod redelivery;

use std::{
    collections::HashSet,
    fs::File,
    os::fd::{AsRawFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use host::node_facts::NodeFacts;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use preflight_core::{moment::Moment, policy::Policy};
use wire::{
    message::{Answer, Attachment, Notice, Question, StartStep, Started, ToInspector, Verdict},
    protocol::{self, Packets, Stream},
};

pub use self::recorder::Recorder;
use crate::{engine::Engine, verdict, watcher::Watcher};

/// A task writes its question before it hands the stream over, unless that is very large.
const FOR_QUESTION: Duration = Duration::from_millis(500);
/// It may use this much processor time, and a hundredth of the step's time beyond that.
const PROCESSOR_SECONDS: u64 = 60;
const BETWEEN_ALLOWANCES: Duration = Duration::from_secs(600);

struct Inspector {
    engine: Engine,
    recorder: Arc<Recorder>,
    /// The keys of the notices that some task has been given.
    passed_on: HashSet<String>,
    /// The tasks' `/`, if it is not ours. It stays open for the reads that go through it.
    root: Option<OwnedFd>,
    watcher: Option<Watcher>,
}

/// Returns when the step has ended.
pub fn run(request: StartStep, policy: Policy, plugin: &Packets, recorder: Packets) {
    let started = Instant::now();
    let recorder = Arc::new(Recorder::new(recorder));
    let node = NodeFacts::new(request.folder_fault);
    let engine = Engine::new(request.step, policy, node, recorder.for_nvml());
    let mut inspector = Inspector {
        engine,
        recorder,
        passed_on: HashSet::new(),
        root: None,
        watcher: None,
    };
    limit_processor_time(started);
    if plugin.send(&Started::Ready, Instant::now()).is_err() {
        return;
    }
    loop {
        let watch_from = inspector.watcher.as_ref().and_then(Watcher::due);
        match plugin.receive_with(watch_from.unwrap_or(Instant::now() + BETWEEN_ALLOWANCES)) {
            Ok((ToInspector::Ask(kinds), descriptors)) => inspector.serve(&kinds, descriptors),
            Ok((ToInspector::Redeliver { pid, signals }, _)) => redelivery::start(pid, signals),
            Err(protocol::Error::TimedOut) => {
                limit_processor_time(started);
                if let Some(watcher) = &mut inspector.watcher {
                    watcher.start_if_due();
                }
            }
            Err(protocol::Error::Closed) => break,
            Err(_) => {}
        }
    }
    if let Some(watcher) = inspector.watcher {
        watcher.finish();
    }
    // The plugin is waiting for this, and need not wait for the process to be taken down.
    plugin.end_sending();
}

/// A thread that runs away then gets the process killed.
fn limit_processor_time(started: Instant) {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_CPU) {
        let allowed = PROCESSOR_SECONDS + started.elapsed().as_secs() / 100;
        let _ = setrlimit(Resource::RLIMIT_CPU, allowed.min(hard), hard);
    }
}

impl Inspector {
    fn serve(&mut self, kinds: &[Attachment], descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(task) = descriptors.next().map(Stream::from) else {
            return;
        };
        let Ok(question) = task.receive::<Question>(Instant::now() + FOR_QUESTION) else {
            return;
        };
        let (mut top, mut stderr, mut pmi_socket) = (None, None, None);
        for (kind, descriptor) in kinds.iter().zip(descriptors) {
            match kind {
                // A step's tasks all enter the same namespace.
                Attachment::Root => {
                    top = Some(format!(
                        "/proc/self/fd/{}",
                        self.root.get_or_insert(descriptor).as_raw_fd()
                    ))
                }
                Attachment::Stderr => stderr = Some(File::from(descriptor)),
                Attachment::PmiSocket => pmi_socket = Some(descriptor),
            }
        }
        if let Some(stderr) = stderr
            && self.watcher.is_none()
        {
            // Before the answer, since the task's first act may be `MPI_Init`.
            self.watcher =
                Watcher::prepare(&self.engine, &self.recorder, &question, stderr, pmi_socket);
        }

        let deadline = question.deadline;
        let view = verdict::view_for(&question, top.map(Into::into));
        let mut answer = verdict::answer(&mut self.engine, Moment::TaskStart, question, view);
        // A task that has stopped waiting passes nothing on, so the next must not find it done.
        if deadline.time_left().is_zero() {
            return;
        }
        if let Answer::Verdict(verdict) = &mut answer {
            self.deduplicate(verdict);
        }
        let _ = task.send(&answer, deadline.instant());
    }

    fn deduplicate(&mut self, verdict: &mut Verdict) {
        let mut is_new = |notice: &Notice| {
            self.passed_on.insert(notice.key.clone())
                && (!notice.per_job || self.recorder.is_new_in_job(&notice.key))
        };
        verdict.messages.retain(&mut is_new);
        verdict.report = verdict.report.take().filter(is_new);
    }
}
