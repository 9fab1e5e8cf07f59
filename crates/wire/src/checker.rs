//! Finding the checker, asking it about a task, and stopping a step on its word.
#![forbid(unsafe_code)]

use std::{
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    child::{Failure, Program},
    exchange::{self, Reply, Request},
    pmi, slurm,
    step::{Step, StepId},
};

/// Added to the deadline under `deep`: a cold `cuInit` takes seconds for each GPU.
pub const DEEP_ALLOWANCE: Duration = Duration::from_secs(30);

/// The number of the first descriptor that follows stdio.
const FIRST_EXTRA: usize = 3;

/// The binary beside `plugin`, as in a build folder, or else in the `bin` of the same prefix.
pub fn of_plugin(plugin: &Path) -> PathBuf {
    let beside = plugin.with_file_name("gpu-preflight");
    if beside.is_absolute() && beside.is_file() {
        return beside;
    }
    let lib = plugin.ancestors().find(|folder| folder.ends_with("lib") || folder.ends_with("lib64"));
    lib.and_then(Path::parent).unwrap_or(Path::new("/usr")).join("bin/gpu-preflight")
}

/// Runs `binary` as the checker. An error means that nothing may be changed, and names the cause.
pub fn ask(binary: &Path, request: &Request) -> Result<Reply, String> {
    ask_with(binary, request, Vec::new())
}

/// The same, with the descriptors that a watcher needs.
pub fn ask_with(binary: &Path, request: &Request, for_watcher: Vec<OwnedFd>) -> Result<Reply, String> {
    let deep = request.step.option.as_ref().is_some_and(|option| option.deep);
    let limit = Duration::from_millis(request.timeout_ms) + if deep { DEEP_ALLOWANCE } else { Duration::ZERO };
    let mut program = Program::new(binary, &["part", "checker"]).input(request.encode());
    let mut extras = for_watcher;
    // Only the socket tells whether PMI_FD can still serve.
    if let Some(socket) = pmi::socket_in(&request.environment) {
        program = program.variable(pmi::VARIABLE, (FIRST_EXTRA + extras.len()).to_string());
        extras.push(socket);
    }
    reply_in(binary, program.extras(extras).run(limit, exchange::is_whole))
}

/// The same for any other part that answers a request.
pub fn ask_part(part: &str, binary: &Path, request: &Request, limit: Duration) -> Result<Reply, String> {
    let program = Program::new(binary, &["part", part]).input(request.encode());
    reply_in(binary, program.run(limit, exchange::is_whole))
}

pub(crate) fn reply_in(binary: &Path, output: Result<Vec<u8>, Failure>) -> Result<Reply, String> {
    let blame = |cause: String| format!("the checker {} {cause}", binary.display());
    let output = output.map_err(|failure| blame(failure.to_string()))?;
    if output.is_empty() {
        return Err(blame("gave no reply".to_owned()));
    }
    let mut reply = Reply::decode(&output).map_err(|cause| blame(format!("gave an invalid reply: {cause}")))?;
    reply.trouble.take().map_or(Ok(reply), Err)
}

/// Ends the step's other tasks, which would wait in `MPI_Init` for one that has stopped. Call it once a node.
pub fn cancel_peers(step: &Step) -> Result<(), String> {
    let (StepId::Srun(id), true) = (step.id, step.tasks > 1 || step.leader.is_some()) else { return Ok(()) };
    // When every node is at fault, the first one's request ends the others before they repeat it.
    thread::sleep(Duration::from_millis(20) * step.node_index.min(250));
    slurm::run(step, "scancel", &[&format!("{}.{id}", step.leader.unwrap_or(step.job))]).map(drop)
}
