//! Reads a user's files under a deadline, and once for all the tasks that start the same command.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use host::{deadline, slurm::Files};
use preflight_core::model::{
    environment::Environment,
    fact::Fact,
    mpi::{Mpi, Pmi, SrunWrapper, WithoutGpu},
    program::Program,
    software::Software,
};
use wire::step::Step;

use crate::{
    launch::{self, Launch},
    mpi::{self, behind, gpu_support, plugins},
    process::Process,
    program,
    software::{self, Scope},
    view::View,
};

/// Variables that differ between a step's tasks, or that a repair of the mask changes. No reader of
/// files is shown them, so what was read for one task holds for the others.
const PER_TASK: [&str; 11] = [
    "CUDA_DEVICE_ORDER=",
    "CUDA_VISIBLE_DEVICES=",
    "GPU_DEVICE_ORDINAL=",
    "PMIX_",
    "PMI_FD=",
    "PMI_RANK=",
    "ROCR_VISIBLE_DEVICES=",
    "SLURM_",
    "SLURMD_",
    "ZE_AFFINITY_MASK=",
    "ZE_ENABLE_PCI_ID_DEVICE_ORDER=",
];
/// `--multi-prog`, or a plugin that sets a variable for each task, can make every task's its own.
const MOST_REMEMBERED: usize = 16;

pub fn is_per_task(entry: &OsStr) -> bool {
    let entry = entry.as_bytes();
    let starts_it = |start: &&str| {
        entry.first() == start.as_bytes().first() && entry.starts_with(start.as_bytes())
    };
    PER_TASK.iter().any(starts_it)
}

/// All that a reading depends on.
#[derive(Clone, PartialEq)]
pub struct Command {
    words: Vec<OsString>,
    environment: Environment,
    working_folder: PathBuf,
}

impl Command {
    pub fn new(words: &[OsString], environment: &Environment, view: &View) -> Self {
        Self {
            words: words.to_vec(),
            environment: environment.filtered(|entry| !is_per_task(entry)),
            working_folder: view.working_folder().to_owned(),
        }
    }

    fn name(&self) -> String {
        self.words.first().map_or("python".to_owned(), |name| {
            name.to_string_lossy().into_owned()
        })
    }

    fn environment(&self) -> Environment {
        self.environment.clone()
    }
}

/// What the first look at a command gives.
pub type Started = Result<(Arc<Launch>, Option<Program>), String>;

#[derive(Default)]
pub struct Reader {
    started: Vec<((Command, bool), Started)>,
    software: Vec<((Command, Scope), Fact<Software>)>,
    has_ssh: Vec<(Command, bool)>,
    without_gpu: Vec<(Command, Option<WithoutGpu>)>,
    srun_wrapper: Vec<(Command, Option<SrunWrapper>)>,
    plugins: Option<Option<Vec<Pmi>>>,
}

/// The result for `key`, which `read` gives the first time. A failure is kept too, so that a hung
/// file costs the step one wait.
fn once<K: PartialEq, T: Clone>(known: &mut Vec<(K, T)>, key: K, read: impl FnOnce() -> T) -> T {
    if let Some((_, value)) = known.iter().find(|(other, _)| *other == key) {
        return value.clone();
    }
    if known.len() == MOST_REMEMBERED {
        known.clear();
    }
    let value = read();
    known.push((key, value.clone()));
    value
}

impl Reader {
    pub fn launch(
        &mut self,
        command: &Command,
        view: &View,
        asks_cuda: bool,
        end: Instant,
    ) -> Started {
        once(&mut self.started, (command.clone(), asks_cuda), || {
            let (view, words, environment) =
                (view.afresh(), command.words.clone(), command.environment());
            deadline::until(
                end,
                &format!("reading {} and its libraries", command.name()),
                move || {
                    let launch = Launch::read(&view, &words, &environment);
                    let program = program::examine(&launch, asks_cuda)?;
                    view.vouch_for((Arc::new(launch), program))
                },
            )
        })
    }

    /// Without a launch, it is that of the Python which the shell would start.
    pub fn software(
        &mut self,
        command: &Command,
        launch: Option<Arc<Launch>>,
        scope: Scope,
        end: Instant,
    ) -> Fact<Software> {
        // Most commands, such as a batch script's shell, are known by now to have none.
        once(&mut self.software, (command.clone(), scope), || {
            let environment = command.environment();
            let read = deadline::until(
                end,
                &format!("reading the software of {}", command.name()),
                move || match launch {
                    Some(launch) => software::of_launch(&launch, scope),
                    None => software::of_shell(&environment),
                },
            );
            read.map_or_else(Fact::unknown, Fact::from)
        })
    }

    pub fn software_of_process(
        &self,
        process: &Process,
        scope: Scope,
        end: Instant,
    ) -> Fact<Software> {
        let what = format!("reading the software of {}", process.executable.display());
        let process = process.clone();
        deadline::until(end, &what, move || software::of_process(&process, scope)).into()
    }

    /// Open MPI 4 starts alone through a daemon, which gives up unless it finds a remote shell,
    /// although it uses none.
    pub fn has_ssh(&mut self, command: &Command, view: &View, end: Instant) -> bool {
        once(&mut self.has_ssh, command.clone(), || {
            let (view, environment) = (view.afresh(), command.environment());
            let search = move || {
                let is_found =
                    |name: &&str| launch::find(&view, name.as_ref(), &environment).is_some();
                Ok(environment.get("OMPI_MCA_plm_rsh_agent").is_some()
                    || ["ssh", "rsh"].iter().any(is_found))
            };
            deadline::until(end, "looking for ssh", search).unwrap_or(false)
        })
    }

    pub fn mpi_without_gpu(
        &mut self,
        command: &Command,
        launch: &Arc<Launch>,
        mpi: Option<&Mpi>,
        end: Instant,
    ) -> Option<WithoutGpu> {
        once(&mut self.without_gpu, command.clone(), || {
            let (launch, mpi) = (Arc::clone(launch), mpi.cloned());
            let read = move || {
                launch
                    .view
                    .vouch_for(gpu_support::lack(&launch, mpi.as_ref())?)
            };
            deadline::until(end, "reading the MPI's GPU support", read).ok()?
        })
    }

    pub fn lacks_mpi4py(&self, launch: &Arc<Launch>, end: Instant) -> bool {
        let launch = Arc::clone(launch);
        let search = move || launch.view.vouch_for(mpi::lacks_mpi4py(&launch));
        deadline::until(end, "looking for mpi4py", search).unwrap_or(false)
    }

    pub fn srun_wrapper(
        &mut self,
        command: &Command,
        view: &View,
        step: &Step,
        end: Instant,
    ) -> Option<SrunWrapper> {
        once(&mut self.srun_wrapper, command.clone(), || {
            let (view, environment) = (view.afresh(), command.environment());
            let bin = step.slurm_bin.clone()?;
            let search = move || Ok(behind::srun_wrapper(&view, &environment, &bin));
            deadline::until(end, "looking for srun", search).ok()?
        })
    }

    /// The MPI types whose plugins Slurm has and can load.
    pub fn mpi_plugins(
        &mut self,
        step: Option<&Step>,
        environment: &Environment,
        end: Instant,
    ) -> Option<Vec<Pmi>> {
        let read = || {
            let conf = step.map_or_else(
                || host::step::slurm_conf(environment),
                |step| step.slurm_conf.clone(),
            );
            let bin = step.and_then(|step| step.slurm_bin.clone());
            let environment = environment.clone();
            let search = move || {
                let mut own = bin
                    .iter()
                    .flat_map(|bin| [bin.join("srun"), bin.with_file_name("sbin/slurmstepd")]);
                let on_path = || launch::find(&View::default(), "srun".as_ref(), &environment);
                let Some(program) = own.find(|file| file.is_file()).or_else(on_path) else {
                    return Ok(None);
                };
                Ok(plugins::installed(
                    &Files::read(&conf)?,
                    &program,
                    &environment,
                ))
            };
            deadline::until(end, "reading Slurm's plugins", search).ok()?
        };
        self.plugins.get_or_insert_with(read).clone()
    }
}
