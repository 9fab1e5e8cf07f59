//! How the helper stops being root.

use std::{fs, io};

use nix::{
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::Signal,
    },
    unistd::{Gid, Pid, Uid, getppid, setgroups, setresgid, setresuid},
};
use wire::message::StartStep;

/// It needs a few megabytes. The rest is for the stacks of reads that are stuck.
const MOST_MEMORY: u64 = 256 << 20;

/// Becomes the job's user for good.
///
/// The process stands outside the job's device cgroup. So the user may signal it, and may neither
/// trace it nor have it run anything.
pub fn give_up(request: &StartStep, slurmstepd: Pid) -> io::Result<()> {
    // slurmstepd's children inherit its immunity to the OOM killer.
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    let (memory, _) = getrlimit(Resource::RLIMIT_DATA)?;
    setrlimit(
        Resource::RLIMIT_DATA,
        memory.min(MOST_MEMORY),
        memory.min(MOST_MEMORY),
    )?;

    let groups: Vec<Gid> = request.groups.iter().copied().map(Gid::from_raw).collect();
    let gid = Gid::from_raw(request.gid);
    let uid = Uid::from_raw(request.step.uid);
    setgroups(&groups)?;
    setresgid(gid, gid, gid)?;
    // While the saved id is root's, the user cannot trace us, whatever fs.suid_dumpable says.
    setresuid(uid, uid, Uid::from_raw(0))?;
    prctl::set_dumpable(false)?;
    setresuid(uid, uid, uid)?;
    prctl::set_no_new_privs()?;

    // A change of user has cleared this.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getppid() != slurmstepd {
        return Err(io::Error::other("slurmstepd has ended"));
    }
    Ok(())
}

/// Under `proctrack/linuxproc`, Slurm passes a job's signals to all that descends from slurmstepd.
pub fn ignore_the_jobs_signals() {
    const OUR_OWN: [i32; 6] = [
        libc::SIGALRM,
        libc::SIGXCPU,
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGABRT,
        libc::SIGCHLD,
    ];
    for signal in 1..=libc::SIGRTMAX() {
        if !OUR_OWN.contains(&signal) {
            // SAFETY: ignoring needs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
    }
}
