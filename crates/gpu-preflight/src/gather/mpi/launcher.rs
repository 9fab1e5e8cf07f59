//! Tells whose `mpirun` a command is, and what it will start.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

use wire::file::read_text;

use super::{starts_with_any, text};
use crate::{
    gather::{
        command::{self, Launch},
        elf::Elf,
    },
    model::mpi::Launcher,
};

const NAMES: &[&str] = &["mpirun", "mpiexec", "orterun"];
/// Options by the number of values that follow. One dash and two mean the same.
const OPTIONS: [&str; 3] = [
    "allow-run-as-root disable-auto-cleanup display-allocation display-map envall genvall l merge-stderr-to-stdout \
     nolocal nooversubscribe oversubscribe prepend-rank print-rank-map q quiet report-bindings tag-output \
     timestamp-output use-hwthread-cpus v verbose",
    "H N bind-to bootstrap c cpu-set display f host hostfile hosts iface launcher machinefile map-by n np npernode \
     npersocket output output-filename perhost ppn rank-by rankfile rmk timeout x",
    "env genv gmca mca omca pmixmca prtemca",
];

/// The launcher and its ranks' command, if `launch` is a launcher whose maker is known.
pub fn of(launch: &Launch, program: &mut Elf, needed: &[OsString]) -> Result<Option<(Launcher, Launch)>, String> {
    let is_launcher = |path: &Path| path.file_name().is_some_and(|name| starts_with_any(name, NAMES));
    let (path, is_open_mpi, arguments) = match launch.arguments.split_first() {
        _ if is_launcher(&launch.executable) => {
            let signs: [&[u8]; 2] = [b"HYDRA_LAUNCHER\0", b"OPAL_PREFIX"];
            let [is_hydra, is_open_mpi] = program.section_holds(".rodata", signs).map_err(text)?;
            if !is_hydra && !is_open_mpi && !needed.iter().any(|name| starts_with_any(name, &["libopen-rte"])) {
                return Ok(None);
            }
            (launch.executable.as_path(), !is_hydra, launch.arguments.as_slice())
        }
        // Intel's is a shell script.
        Some((script, rest)) if launch.executable.ends_with("sh") && is_launcher(script.as_ref()) => {
            let source = read_text(script.as_ref(), 64 << 10).unwrap_or_default();
            if !(source.contains("mpiexec.hydra") && source.contains("I_MPI_")) {
                return Ok(None);
            }
            (Path::new(script), false, rest)
        }
        _ => return Ok(None),
    };
    let launcher = Launcher { path: path.to_string_lossy().into_owned(), is_open_mpi, ranks: None };
    ranks(launcher, arguments, launch)
}

fn ranks(
    mut launcher: Launcher,
    mut words: &[OsString],
    launch: &Launch,
) -> Result<Option<(Launcher, Launch)>, String> {
    let mut environment = launch.environment.clone();
    let all_words = words.len();
    while let Some(option) = words.first().and_then(|word| word.to_str()).filter(|word| word.starts_with('-')) {
        let name = option.trim_start_matches('-');
        let (name, joined) = name.split_once('=').map_or((name, None), |(name, value)| (name, Some(value)));
        if ["h", "help", "V", "version", "info"].contains(&name) {
            return Ok(None);
        }
        // The word itself is the user's text, which no record may hold.
        let position = all_words - words.len() + 1;
        let unknown =
            || format!("what {} starts is unknown, because of the option in its argument {position}", launcher.path);
        let count = OPTIONS.iter().position(|names| names.split_ascii_whitespace().any(|known| known == name));
        let count = count.ok_or_else(unknown)?;
        let first = joined.map(OsStr::new).or(words.get(1).map(OsString::as_os_str)).unwrap_or_default();
        // Hydra takes NAME=VALUE as well as NAME VALUE.
        let setting =
            first.to_str().and_then(|text| text.split_once('=')).filter(|_| ["x", "env", "genv"].contains(&name));
        let count = if setting.is_some() { 1 } else { count }.saturating_sub(usize::from(joined.is_some()));
        match (name, setting) {
            (_, Some((variable, value))) => environment.edit(variable, Some(value.as_ref())),
            ("env" | "genv", None) => environment.edit(first, words.get(count).map(OsString::as_os_str)),
            ("n" | "np" | "c", _) => launcher.ranks = first.to_str().and_then(|count| count.parse().ok()),
            _ => {}
        }
        words = words.get(1 + count..).unwrap_or_default();
    }
    // A colon starts another group of ranks.
    let mut command: Vec<OsString> = words.iter().take_while(|word| *word != ":").cloned().collect();
    launcher.ranks = launcher.ranks.filter(|_| command.len() == words.len());
    if let Some(name) = command.first_mut().filter(|name| command::find(name, &environment).is_none()) {
        *name = Path::new(".").join(&name).into();
    }
    Ok(command::resolve(&command, &environment).map(|ranks| (launcher, ranks)))
}
