//! What only srun can tell: Slurm's release, and which MPI plugins load. `--mpi=list` lists files
//! and loads none.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::unistd::geteuid;
use preflight_core::model::audit::{MpiPlugin, Survey};
use wire::{
    child::{Failure, Program},
    trust,
};

const PATIENCE: Duration = Duration::from_secs(10);
/// srun refuses a heterogeneous job of these after it has loaded the plugin, and before it sends
/// any request.
const REFUSED: [&str; 3] = ["--no-allocate", "--nodelist=no-node.invalid", "/bin/true"];
const LOADED: &str = "not supported for heterogeneous jobs";
const NOT_LOADED: &str = "Invalid MPI type";

pub fn add(survey: &mut Survey, slurm_conf: &Path) -> Result<(), String> {
    let path = find(slurm_conf)?;
    let srun = |arguments: &[&str]| {
        let program = Program::new(&path, arguments).variable("SLURM_CONF", slurm_conf);
        match program.output(PATIENCE) {
            Ok(output) | Err(Failure::Exited(_, output)) => {
                Ok(String::from_utf8_lossy(&output).into_owned())
            }
            Err(failure) => Err(format!("srun {failure}")),
        }
    };
    let version = srun(&["--version"])?;
    survey.release = version
        .lines()
        .filter(|line| line.starts_with("slurm"))
        .find_map(|line| line.parse().ok());

    let listed = srun(&["--mpi=list"])?;
    let listed = listed.lines().filter_map(|line| line.strip_prefix('\t'));
    let default = survey.mpi_default.value.trim_start_matches("mpi/");
    let mut names: Vec<&str> = listed
        .chain([default])
        .filter(|name| !["", "none"].contains(name))
        .collect();
    names.sort_unstable();
    names.dedup();
    // With `none` first, an srun that cannot start at all is not taken for one without plugins.
    for name in ["none"].into_iter().chain(names) {
        let option = format!("--mpi={name}");
        let said = srun(&[&[&*option][..], &REFUSED, &[":", &option], &REFUSED].concat())?;
        let cause = |line: Option<&str>| line.unwrap_or("srun printed nothing").to_owned();
        let failure = match said {
            _ if said.contains(LOADED) => None,
            _ if said.contains(NOT_LOADED) => Some(cause(
                said.lines()
                    .find(|line| line.to_lowercase().contains("mpi")),
            )),
            _ => return Err(cause(said.lines().last())),
        };
        survey.mpi.push(MpiPlugin {
            name: name.to_owned(),
            failure,
        });
    }
    Ok(())
}

fn find(slurm_conf: &Path) -> Result<PathBuf, String> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .chain(["/usr/bin", "/usr/local/bin"].map(PathBuf::from));
    let srun = folders
        .map(|folder| folder.join("srun"))
        .find(|path| path.is_file())
        .ok_or("srun is not on the PATH")?;
    if geteuid().is_root() {
        trust::verify(&srun, slurm_conf)
            .map_err(|cause| format!("srun is not trusted: {cause}"))?;
    }
    Ok(srun)
}
