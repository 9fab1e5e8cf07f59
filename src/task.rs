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
    message::{
        Answer, Attachment, Deadline, Entries, Question, Text, ToInspector, ToRecorder, Verdict,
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

pub fn check(spank: &Spank) {
    let Some(running) = RUNNING.get() else { return };
    let ((question, verdict), signals) = signals::while_waiting(|| {
        let mut question = question(spank, running);
        let verdict = obtain_verdict(running, &mut question);
        (question, verdict)
    });
    if !signals.is_empty() {
        let request = ToInspector::Redeliver {
            pid: process::id() as i32,
            signals,
        };
        let _ = running.helper.inspector.send(&request, Instant::now());
    }
    let verdict = match verdict {
        Ok(verdict) => verdict,
        Err(cause) => return report_trouble(running, &format!("not checked: {cause}")),
    };
    if let Err(name) = apply(spank, &verdict, &question.environment) {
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

fn question(spank: &Spank, running: &Running) -> Question {
    let environment = spank.environment();
    Question {
        local_task: spank.number(Number::LocalTask).unwrap_or(0),
        pid: process::id(),
        command: Text::list(spank.command()),
        observation: Observation::make(&environment.list()),
        environment,
        trial: None,
        deadline: Deadline::after(running.site.timeout()),
    }
}

fn obtain_verdict(running: &Running, question: &mut Question) -> Result<Verdict, String> {
    let limit = running.site.timeout();
    loop {
        match ask(running, question) {
            Ok(Answer::Verdict(verdict)) => return Ok(verdict),
            Ok(Answer::TryCuda(environment)) if question.trial.is_none() => {
                question.trial = Some(cuda::list_devices(
                    &running.site.checker,
                    &environment,
                    cuda::PATIENCE,
                ));
                question.deadline = Deadline::after(limit);
            }
            Ok(Answer::TryCuda(_)) => {
                return Err("the inspector asked for a second trial".to_owned());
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

fn ask(running: &Running, question: &Question) -> Result<Answer, protocol::Error> {
    let deadline = question.deadline.instant();
    let (ours, theirs) = Stream::pair()?;
    let bytes = protocol::encode(question)?;
    let mut unsent = bytes.as_slice();
    // As much as fits goes first, so that the inspector does not wait for a task that has no core.
    let _ = ours.send_bytes(&mut unsent, Instant::now());

    let (kinds, attached): (Vec<Attachment>, Vec<OwnedFd>) =
        attachments(running, question)?.into_iter().unzip();
    let mut descriptors = vec![theirs.as_fd()];
    descriptors.extend(attached.iter().map(AsFd::as_fd));
    running
        .helper
        .inspector
        .send_with(&ToInspector::Ask(kinds), &descriptors, deadline)?;
    drop(theirs);

    ours.send_bytes(&mut unsent, deadline)?;
    ours.receive(deadline)
}

fn attachments(running: &Running, question: &Question) -> io::Result<Vec<(Attachment, OwnedFd)>> {
    let mut attachments = Vec::new();
    if stepd::mount_namespace() != running.mount_namespace {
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
        && let Some(socket) = pmi::socket_in(&question.environment.list())
    {
        attachments.push((Attachment::PmiSocket, socket));
    }
    Ok(attachments)
}

/// Makes all the edits or none. The error is the variable that Slurm refused.
fn apply<'a>(spank: &Spank, verdict: &'a Verdict, original: &Entries) -> Result<(), &'a str> {
    for (done, (name, value)) in verdict.edits.iter().enumerate() {
        if spank.edit(name, value.as_deref().map(OsStr::new)) {
            continue;
        }
        for (name, _) in &verdict.edits[..done] {
            spank.edit(name, value_in(&original.list(), name));
        }
        return Err(name);
    }
    Ok(())
}

fn tell_recorder(running: &Running, message: &ToRecorder) {
    let _ = running.helper.recorder.send(message, Instant::now());
}

/// The recorder logs each cause once. If the helper never got ready, slurmstepd has logged why.
fn report_trouble(running: &Running, trouble: &str) {
    let report =
        serde_json::json!({ "findings": [{ "code": "check-incomplete", "message": trouble }] });
    tell_recorder(running, &ToRecorder::Report(report.to_string()));
}
