//! In slurmstepd, as root: what is set up before a step's tasks are forked, and taken down after them.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::ffi::OsStrExt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
};

use wire::{
    cgroup,
    claims::Claims,
    option::Mode,
    state::JobFolder,
    step::{Step, StepId},
    text::printable,
};

use crate::{
    job_option, log,
    recorder::Recorder,
    site::{self, Site},
    spank::{Context, Number, Spank},
    watcher::Watcher,
};

/// Claimed by the first task whose report leads to an annotation.
pub const ANNOTATION_PENDING: &str = "annotation pending";

/// Each task inherits this across its fork. It holds no lock that another thread could have left taken.
pub struct Running {
    pub step: Step,
    pub site: Site,
    pub step_claims: Claims,
    pub job_claims: Claims,
    pub recorder: Option<Recorder>,
    pub watcher: Option<Watcher>,
}

pub static RUNNING: OnceLock<Running> = OnceLock::new();
static IN_CONTAINER: AtomicBool = AtomicBool::new(false);
static TASKS_ENDED: AtomicU32 = AtomicU32::new(0);

/// Must run before options are processed, which strips pyxis's from the environment.
pub fn note_container(spank: &Spank) {
    const SIGNS: [&str; 5] = [
        "_SLURM_SPANK_OPTION_pyxis_container_image=",
        "_SLURM_SPANK_OPTION_pyxis_container_name=",
        "PYXIS_CONTAINER_IMAGE=",
        "PYXIS_CONTAINER_NAME=",
        "SLURM_CONTAINER=",
    ];
    let is_sign = |entry: &OsString| {
        let entry = entry.as_bytes().strip_prefix(b"SLURM_SPANK_").unwrap_or(entry.as_bytes());
        SIGNS.iter().any(|sign| entry.starts_with(sign.as_bytes()))
    };
    IN_CONTAINER.store(spank.environment().iter().any(is_sign), SeqCst);
}

pub fn start(spank: &Spank) {
    if spank.context() != Context::Stepd {
        return;
    }
    let (Some(mut step), Some(site)) = (describe(spank), Site::load(spank)) else { return };
    if let Ok(site) = &site {
        step.site_mode = site.arguments.mode;
        step.config = site.arguments.config.clone();
    }
    if step.site_mode == Some(Mode::Off) && step.option.is_none() {
        return;
    }

    let Ok(step_claims) = Claims::anonymous() else { return };
    let folder = JobFolder::create(step.job, step.uid);
    // With /run full or read-only, what is done once a job is done once a step.
    let job_claims = folder.as_ref().ok().and_then(|folder| folder.claims().ok()).unwrap_or(step_claims);
    let site = match site {
        Ok(site) => site,
        Err(cause) => return log_trouble(&step, job_claims, None, &format!("not checked: {cause}")),
    };
    let _ = folder.and_then(|folder| folder.save_step(&step));
    let recorder = Recorder::start(&site.checker, &step)
        .inspect_err(|cause| log_trouble(&step, job_claims, None, &format!("not recorded: {cause}")))
        .ok();
    let watcher = Watcher::prepare(&step);
    let _ = RUNNING.set(Running { step, site, step_claims, job_claims, recorder, watcher });
}

/// Logs a fault of gpu-preflight's own, once a job: as a record if the recorder is up, and as a plain line if not.
pub fn log_trouble(step: &Step, job_claims: Claims, recorder: Option<&Recorder>, trouble: &str) {
    if !job_claims.claim("trouble") {
        return;
    }
    let line = format!("check-incomplete: job {} {trouble}", step.job);
    log::to_slurmd(&line);
    let report =
        serde_json::json!({ "stage": "task", "findings": [{ "code": "check-incomplete", "message": trouble }] });
    if !recorder.is_some_and(|recorder| recorder.is_ready() && recorder.send(&report.to_string())) {
        log::to_syslog(&line);
    }
}

/// The `exit` hook would be too late to wait in: by then srun has ended the job, which can take no annotation.
pub fn task_ended(spank: &Spank) {
    let is_last = Some(TASKS_ENDED.fetch_add(1, SeqCst) + 1) == spank.number(Number::LocalTasks);
    if let Some(Running { recorder, watcher, step_claims, .. }) = RUNNING.get().filter(|_| is_last) {
        watcher.iter().for_each(Watcher::finish);
        recorder.iter().for_each(|recorder| recorder.finish(step_claims.is_claimed(ANNOTATION_PENDING)));
    }
}

pub fn finish(_: &Spank) {
    if let Some(Running { step, .. }) = RUNNING.get() {
        let _ = fs::remove_file(JobFolder::of(step.job, step.uid).step_file(step.id));
    }
}

fn describe(spank: &Spank) -> Option<Step> {
    let id = StepId::from_slurm(spank.number(Number::Step)?)?;
    let (job, uid) = (spank.number(Number::Job)?, spank.number(Number::Uid)?);
    let folder = JobFolder::of(job, uid);
    let environment = spank.environment();
    let variable = |name: &str| {
        let mut entries = environment.iter().map(|entry| entry.as_bytes());
        let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(printable(&String::from_utf8_lossy(value), 4096))
    };
    let carried = variable(job_option::CARRIER);
    let in_srun = matches!(id, StepId::Srun(_));
    let (partition, is_heterogeneous) = match folder.load_job() {
        Some(from_prolog) => (from_prolog.partition, from_prolog.leader.is_some()),
        // slurmstepd writes a batch step's partition itself. Any other step's is what srun sent.
        None if id == StepId::Batch => (variable("SLURM_JOB_PARTITION"), variable("SLURM_HET_SIZE").is_some()),
        None => {
            (folder.load_step(StepId::Batch).and_then(|batch| batch.partition), variable("SLURM_HET_SIZE").is_some())
        }
    };
    let gpus = variable(id.gpu_variable());
    Some(Step {
        job,
        id,
        array: array(spank, id, &folder),
        uid,
        node: env::var("SLURMD_NODENAME").unwrap_or_default(),
        node_index: spank.number(Number::NodeIndex).filter(|_| in_srun).unwrap_or(0),
        // The components of a heterogeneous step are one MPI job, and only the variable counts them all.
        tasks: spank
            .number(Number::Tasks)
            .max(variable("SLURM_STEP_NUM_TASKS").and_then(|count| count.parse().ok()))
            .filter(|_| in_srun)
            .unwrap_or(1),
        leader: if is_heterogeneous { variable("SLURM_JOB_ID").and_then(|job| job.parse().ok()) } else { None },
        partition: partition.map(|name| printable(&name, 100)),
        cgroup: cgroup::job_of(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default()),
        shared: variable("SLURM_SHARDS_ON_NODE").is_some()
            || (gpus.is_some() && variable("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").is_some()),
        gpus,
        mask: variable("CUDA_VISIBLE_DEVICES"),
        container: IN_CONTAINER.load(SeqCst),
        // Before 23.11, `sbatch --export=NONE` keeps only the carrier.
        option: job_option::given().or_else(|| carried.as_ref()?.parse().ok()),
        option_inherited: in_srun && carried.is_some(),
        slurm_conf: site::slurm_conf(),
        slurm_bin: site::slurm_bin(),
        ..Step::default()
    })
}

/// Only a batch step has its array from the controller. For any other, slurmstepd copies variables that a job
/// submitted from an array's task has inherited.
fn array(spank: &Spank, id: StepId, folder: &JobFolder) -> Option<(u32, u32)> {
    const NOT_IN_ARRAY: u32 = 0xffff_fffe;
    if id != StepId::Batch {
        return folder.load_step(StepId::Batch)?.array;
    }
    let (array, task) = (spank.number(Number::Array)?, spank.number(Number::ArrayTask)?);
    ((1..NOT_IN_ARRAY).contains(&array) && task < NOT_IN_ARRAY).then_some((array, task))
}
