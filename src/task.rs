//! In each task, as the user, just before its program starts: the cgroup and the PMI are final
//! here.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    process,
    time::Instant,
};

use wire::{
    cuda,
    likeness::Likeness,
    message::{
        Answer, Attachment, Deadline, Entries, FromInspector, Question, Text, ToInspector,
        ToRecorder, Verdict,
    },
    observation::Observation,
    pmi,
    protocol::{self, Stream},
    step::StepId,
};

use crate::{
    signals,
    spank::{Number, Spank, value_in},
    stepd::{self, RUNNING, Running},
};

pub fn check(spank: &mut Spank) {
    let Some(running) = RUNNING.get() else { return };
    // Not copied: each page that a task writes to, and each that it first runs, costs it a fault.
    let environment: Vec<&OsStr> = spank.environment().collect();
    let question = question(spank, running, &environment);
    let verdict = match posted_verdict(running, &question) {
        Some(verdict) => Ok(verdict),
        None => wait_for_verdict(question, running, &Entries::new(environment)),
    };
    let verdict = match verdict {
        Ok(verdict) => verdict,
        Err(cause) => {
            say_that_there_is_no_report(spank, running);
            return report_trouble(running, &format!("not checked: {cause}"));
        }
    };
    if let Err(name) = apply(spank, &verdict) {
        return report_trouble(
            running,
            &format!("not repaired: Slurm refused a change to {name}"),
        );
    }

    if let Some(report) = verdict.report {
        tell_recorder(running, &ToRecorder::Report(report.text));
    }
    let text: String = verdict
        .messages
        .into_iter()
        .map(|message| message.text)
        .collect();
    signals::print_without_sigpipe(&text);
    if verdict.stop {
        // Only a task that has spoken has the step cancelled, so that the cause is not cut off.
        if !text.is_empty() {
            tell_recorder(running, &ToRecorder::Stopped);
        }
        // Slurm ignores an `optional` plugin's return value. A failed task drains nothing.
        // SAFETY: _exit runs none of the exit handlers that this fork of slurmstepd has inherited.
        unsafe { libc::_exit(1) }
    }
}

fn question(spank: &Spank, running: &Running, entries: &[&OsStr]) -> Question {
    let local_task = spank.number(Number::LocalTask).unwrap_or(0);
    let command = Text::list(spank.command());
    let observation = Observation::of_devices(&running.devices, entries);
    Question {
        local_task,
        has_compared_mounts: local_task == 0,
        pid: process::id(),
        // The first task asks in any case, since the inspector needs its output.
        likeness: (local_task > 0).then(|| Likeness::of(&command, &observation, entries)),
        command,
        observation,
        trial: None,
        deadline: Deadline::after(running.site.timeout()),
    }
}

/// Most tasks of a wide step get theirs here, and never wait.
fn posted_verdict(running: &Running, question: &Question) -> Option<Verdict> {
    let own = question.likeness?;
    match running.helper.inspector.peek()? {
        FromInspector::Posted(likeness, verdict) if likeness == own => Some(verdict),
        _ => None,
    }
}

fn wait_for_verdict(
    question: Question,
    running: &Running,
    environment: &Entries,
) -> Result<Verdict, String> {
    let (verdict, signals) =
        signals::while_waiting(|| obtain_verdict(question, running, environment));
    if !signals.is_empty() {
        let request = ToInspector::Redeliver {
            pid: process::id() as i32,
            signals,
        };
        let _ = running.helper.inspector.send(&request, Instant::now());
    }
    verdict
}

fn obtain_verdict(
    mut question: Question,
    running: &Running,
    environment: &Entries,
) -> Result<Verdict, String> {
    let limit = running.site.timeout();
    loop {
        match ask(running, &question, environment) {
            Ok(Answer::Verdict(verdict)) => return Ok(verdict),
            Ok(Answer::CompareMounts) if !question.has_compared_mounts => {
                question.has_compared_mounts = true
            }
            Ok(Answer::TryCuda(environment)) if question.trial.is_none() => {
                question.trial = Some(cuda::list_devices(
                    &running.site.checker,
                    &environment,
                    cuda::PATIENCE,
                ));
                question.likeness = None;
                question.deadline = Deadline::after(limit);
            }
            Ok(Answer::TryCuda(_) | Answer::CompareMounts) => {
                return Err("the inspector asked for the same thing twice".to_owned());
            }
            Ok(Answer::Unchecked(cause)) => return Err(cause),
            Err(protocol::Error::TimedOut) => {
                return Err(format!(
                    "the inspector timed out after {} ms",
                    limit.as_millis()
                ));
            }
            Err(protocol::Error::Closed) => return Err("the inspector has ended".to_owned()),
            Err(error) => return Err(format!("the inspector gave an invalid reply: {error}")),
        }
    }
}

fn ask(
    running: &Running,
    question: &Question,
    environment: &Entries,
) -> Result<Answer, protocol::Error> {
    let deadline = question.deadline.instant();
    let (ours, theirs) = Stream::pair()?;
    let opening = [
        protocol::encode(question)?,
        protocol::header(&environment.0)?,
    ]
    .concat();
    let mut unsent = [opening.as_slice(), &environment.0];
    let mut send_by = |deadline| {
        unsent
            .iter_mut()
            .try_for_each(|bytes| ours.send_bytes(bytes, deadline))
    };
    // As much as fits goes first, so that the inspector does not wait for a task that has no core.
    let _ = send_by(Instant::now());

    let (kinds, attached): (Vec<Attachment>, Vec<OwnedFd>) =
        attachments(running, question, environment)?
            .into_iter()
            .unzip();
    let mut descriptors = vec![theirs.as_fd()];
    descriptors.extend(attached.iter().map(AsFd::as_fd));
    running
        .helper
        .inspector
        .send_with(&ToInspector::Ask(kinds), &descriptors, deadline)?;
    drop(theirs);

    send_by(deadline)?;
    ours.receive(deadline)
}

fn attachments(
    running: &Running,
    question: &Question,
    environment: &Entries,
) -> io::Result<Vec<(Attachment, OwnedFd)>> {
    let mut attachments = Vec::new();
    if question.has_compared_mounts && stepd::mount_namespace() != running.mount_namespace {
        let root = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open("/")?;
        attachments.push((Attachment::Root, root.into()));
    }
    if question.local_task > 0 {
        return Ok(attachments);
    }
    attachments.push((
        Attachment::Stderr,
        io::stderr().as_fd().try_clone_to_owned()?,
    ));
    if running.step.id == StepId::Batch {
        attachments.push((
            Attachment::Stdout,
            io::stdout().as_fd().try_clone_to_owned()?,
        ));
    }
    if question.observation.has_terminal
        && let Some(socket) = pmi::socket_in(&environment.list())
    {
        attachments.push((Attachment::PmiSocket, socket));
    }
    Ok(attachments)
}

/// Makes all the edits or none. The error is the variable that Slurm refused.
fn apply<'a>(spank: &mut Spank, verdict: &'a Verdict) -> Result<(), &'a str> {
    let environment: Vec<&OsStr> = spank.environment().collect();
    let old_value = |(name, _): &(String, _)| value_in(&environment, name).map(OsStr::to_owned);
    let old_values: Vec<_> = verdict.edits.iter().map(old_value).collect();
    for (done, (name, value)) in verdict.edits.iter().enumerate() {
        if spank.edit(name, value.as_deref().map(OsStr::new)) {
            continue;
        }
        for ((name, _), old) in verdict.edits[..done].iter().zip(&old_values) {
            spank.edit(name, old.as_deref());
        }
        return Err(name);
    }
    Ok(())
}

fn tell_recorder(running: &Running, message: &ToRecorder) {
    let _ = running.helper.recorder.send(message, Instant::now());
}

/// Whoever has asked for the report would take silence for an all-clear.
fn say_that_there_is_no_report(spank: &Spank, Running { step, .. }: &Running) {
    let is_asked = step.option.as_ref().is_some_and(|it| it.bare || it.verbose);
    let is_first = step.node_index == 0 && spank.number(Number::LocalTask) == Some(0);
    if is_asked && is_first && !step.option_inherited {
        signals::print_without_sigpipe(&format!(
            "gpu-preflight: unknown[check-incomplete] on {}: this step was not checked\n  help: \
             `gpu-preflight check` names a mistake in the site's config, and the node's syslog any \
             other cause\n",
            step.node
        ));
    }
}

/// The recorder logs each cause once. If the helper never got ready, slurmstepd has logged why.
fn report_trouble(running: &Running, trouble: &str) {
    let report =
        serde_json::json!({ "findings": [{ "code": "check-incomplete", "message": trouble }] });
    tell_recorder(running, &ToRecorder::Report(report.to_string()));
}
