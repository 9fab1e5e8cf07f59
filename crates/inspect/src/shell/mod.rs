//! The programs that a shell script starts, and their environments. Nothing is run.
//!
//! It is read once a step has ended, since a program that dies at once is never seen alive, and as
//! a step starts if its `bash -c` names a launcher.

mod commands;
mod invocation;
pub mod requests;
mod state;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use preflight_core::model::environment::{EXPORT, Environment, LOADER_VARIABLES};

pub use self::invocation::{inline_text, is_shell, text_of};
use self::state::{State, UNKNOWN_FOLDERS};
pub use self::{
    commands::{Simple, of_script as simple_commands},
    invocation::Invocation,
};
use crate::{
    launch::{self, Launch},
    outcome::suspects::name_of,
    python::exports::is_name,
    view::View,
};

const MOST_NESTING: usize = 3;
const MOST_COMMANDS: usize = 2000;
/// Each costs a search of the `PATH`.
const MOST_PROGRAMS: usize = 64;

/// They start the rest of their words as a command, after their options.
const PREFIXES: [&str; 7] = [
    "exec", "time", "nohup", "command", "nice", "stdbuf", "timeout",
];
const MODULE_COMMANDS: [&str; 4] = ["module", "ml", "spack", "eval"];
/// Any other command in a file to `source` may be a function, or end the file early.
const SETTINGS: [&str; 4] = ["echo", "export", "ulimit", "unset"];
const PRINTERS: [&str; 6] = ["awk", "cat", "grep", "head", "sed", "tail"];
const CONDAS: [&str; 3] = ["conda", "mamba", "micromamba"];
const CONTAINER_RUNTIMES: [&str; 8] = [
    "apptainer",
    "singularity",
    "podman",
    "podman-hpc",
    "docker",
    "enroot",
    "shifter",
    "ch-run",
];
/// They are never the program at fault. What srun and `run` start has been checked by itself.
#[rustfmt::skip]
const PASSED_OVER: &[&str] = &[
    ":", "[", "[[", "awk", "case", "cat", "chmod", "cp", "date", "df", "echo", "exit", "false", "for", "free",
    "gpu-preflight", "grep", "head", "hostname", "ln", "ls", "lscpu", "mkdir", "mv", "nvidia-smi", "printf", "pwd",
    "rm", "rsync", "sbatch", "scontrol", "sed", "set", "shopt", "sleep", "squeue", "srun", "tail", "tar", "tee", "test",
    "touch", "trap", "true", "ulimit", "umask", "uname", "wait", "which", "whoami",
];

/// A program that a script starts.
#[derive(Clone)]
pub struct Started {
    pub words: Vec<OsString>,
    pub environment: Environment,
    pub view: View,
    pub knows_libraries: bool,
}

#[derive(Clone, Default)]
pub struct Script {
    /// Empty if the command is no shell script.
    pub text: String,
    pub is_bash: bool,
    /// In order. A command that is no shell script is the only one.
    pub programs: Vec<Started>,
    /// How many commands, such as `echo`, follow the last of them.
    pub commands_after_last: usize,
    /// What its last srun is started with.
    pub at_last_srun: Option<Environment>,
    /// The arguments and the environment of its first sruns.
    pub sruns: Vec<(Vec<OsString>, Environment)>,
    /// It runs `cat` or the like, so its output may hold another job's words.
    pub prints_files: bool,
    pub has_program_after_srun: bool,
    /// The files that its commands send their stderr to, in order.
    pub error_files: Vec<PathBuf>,
    /// The names of the programs and sruns that it expects to fail, where another follows.
    pub got_over: Vec<String>,
    /// It looks at the status of its last program or srun, and so knows whether that has failed.
    pub tests_last: bool,
    /// That one is in a loop or another block, or follows `&&`.
    pub is_last_conditional: bool,
    /// An `exit` or `exec` has come so far, so what follows may not run.
    may_have_ended: bool,
    /// One comes before its last program.
    pub may_end_before_last: bool,
    /// The name that `got_over` takes once another program follows.
    may_have_failed: Option<String>,
    /// It loads modules, or changes the paths in some other way.
    pub sets_paths: bool,
    /// It decides for itself what its sruns pass on.
    pub sets_export: bool,
    pub starts_container: bool,
    /// In bytes, from `ulimit -v`.
    pub address_limit: Option<u64>,
}

impl Script {
    pub fn read(view: &View, command: &[OsString], environment: &Environment) -> Self {
        let mut script = Self::default();
        script.start(command.to_vec(), State::new(view, environment), 0);
        script
    }

    /// Whether `name` is sure not to be on the `PATH` that its last srun has.
    pub fn lacks_for_srun(&self, view: &View, name: &str) -> bool {
        let knows_path = |environment: &&Environment| {
            environment
                .text("PATH")
                .is_some_and(|path| !path.contains(UNKNOWN_FOLDERS))
        };
        let environment = self.at_last_srun.as_ref().filter(knows_path);
        environment
            .is_some_and(|environment| launch::find(view, name.as_ref(), environment).is_none())
    }

    pub fn ends_with_srun(&self) -> bool {
        self.at_last_srun.is_some() && !self.has_program_after_srun
    }

    pub fn ends_with_mpirun(&self) -> bool {
        let name = self.last_command().first();
        name.is_some_and(|it| launch::is_mpirun(it.as_ref()))
    }

    /// The command of its last program. Empty if an srun comes later.
    pub fn last_command(&self) -> &[OsString] {
        let last = self.programs.last().filter(|_| !self.ends_with_srun());
        last.map_or(&[], |last| &last.words)
    }

    fn start(&mut self, words: Vec<OsString>, mut state: State, nesting: usize) {
        let launch = Launch::read(&state.view, &words, &state.exported);
        let Some(shell) = Invocation::of(&launch) else {
            let is_runtime = |name: &&str| {
                words
                    .first()
                    .is_some_and(|first| Path::new(first).ends_with(name))
            };
            self.starts_container |= CONTAINER_RUNTIMES.iter().any(is_runtime);
            let State {
                exported: environment,
                view,
                knows_libraries,
                ..
            } = state;
            self.commands_after_last = 0;
            self.has_program_after_srun = self.at_last_srun.is_some();
            return self.programs.push(Started {
                words,
                environment,
                view,
                knows_libraries,
            });
        };
        if nesting == MOST_NESTING {
            return;
        }
        state.exported = launch.environment;
        state.take_arguments(&shell.arguments);
        if shell.is_login {
            state.forget_paths();
        }
        let mut outer_shells = Vec::new();
        for command in commands::of_script(&shell.text).iter().take(MOST_COMMANDS) {
            match command.words[0].as_str() {
                "(" => outer_shells.push((state.clone(), self.address_limit)),
                // One that closes nothing ends a pattern of `case`.
                ")" => {
                    (state, self.address_limit) =
                        outer_shells.pop().unwrap_or((state, self.address_limit))
                }
                _ => self.follow(command, &mut state, nesting),
            }
        }
        if nesting == 0 {
            (self.text, self.is_bash) = (shell.text, shell.is_bash);
        }
    }

    fn follow(&mut self, command: &Simple, state: &mut State, nesting: usize) {
        let assignments = command.words.iter().map_while(|word| assignment(word));
        let words = without_prefixes(&command.words[assignments.clone().count()..]);
        let words: Vec<String> = words.iter().map(|word| state.expand(word)).collect();
        if let Some(file) = &command.errors_to {
            self.error_files
                .push(state.view.absolute(state.expand(file).as_ref()));
        }
        let Some((name, arguments)) = words.split_first() else {
            return assignments
                .for_each(|(name, value)| self.assign(state, name, value, command, false));
        };
        self.commands_after_last += 1;
        if self.follow_builtin(name, arguments, command, state) {
            return;
        }
        let may_have_ended = self.may_have_ended;
        self.may_have_ended |= name == "exit" || command.words[0] == "exec";
        let is_passed_over = PASSED_OVER.iter().any(|it| Path::new(name).ends_with(it));
        if name == "srun" || !is_passed_over {
            let program = match name.as_str() {
                "srun" => name.clone(),
                _ => name_of(&Vec::from_iter(words.iter().map(OsString::from))),
            };
            self.got_over.extend(self.may_have_failed.take());
            // The words of a later run cannot be told from the first's. srun's refusal can. A run
            // that may be a second try leaves the first's words in place if it succeeds.
            let is_new_run = program != "srun" && !command.is_conditional;
            self.got_over.retain(|it| !(is_new_run && *it == program));
            // What a variable names is not read, and may do the work in the last one's place.
            self.tests_last = command.is_tested || name.contains('$');
            self.is_last_conditional = command.is_conditional;
            self.may_end_before_last = may_have_ended;
            self.may_have_failed = command.may_fail.then_some(program);
        }
        if is_passed_over {
            self.prints_files |= PRINTERS.iter().any(|it| Path::new(name).ends_with(it));
            if name == "srun" {
                if self.sruns.len() < MOST_PROGRAMS {
                    let words = arguments.iter().map(Into::into).collect();
                    self.sruns.push((words, state.exported.clone()));
                }
                self.sets_export |= arguments.iter().any(|word| word.starts_with("--export"));
                self.at_last_srun = Some(state.exported.clone());
                self.has_program_after_srun = false;
            }
        } else if !name.contains('$') && self.programs.len() < MOST_PROGRAMS {
            let mut own = state.clone();
            assignments.for_each(|(name, value)| own.assign(name, Some(value), true));
            self.start(
                words.into_iter().map(Into::into).collect(),
                own,
                nesting + 1,
            );
            self.tests_last |= command.is_tested;
            self.is_last_conditional |= command.is_conditional;
        }
    }

    /// False if the command changes nothing in the shell itself.
    fn follow_builtin(
        &mut self,
        name: &str,
        arguments: &[String],
        command: &Simple,
        state: &mut State,
    ) -> bool {
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        match (name, arguments.as_slice()) {
            ("export", _) => {
                for word in arguments {
                    match assignment(word) {
                        Some((name, value)) => self.assign(state, name, value, command, true),
                        None => state.export(word),
                    }
                }
            }
            ("unset", _) => {
                self.sets_export |= arguments.contains(&EXPORT);
                arguments.iter().for_each(|name| state.unset(name));
            }
            ("cd" | "pushd", _) => state.change_folder(arguments.first().copied()),
            ("ulimit", [option, limit]) if option.contains('v') && !command.is_conditional => {
                self.address_limit = limit
                    .parse::<u64>()
                    .ok()
                    .map(|kibibytes| kibibytes.saturating_mul(1024));
            }
            ("source" | ".", [file]) if file.ends_with("/conda.sh") => {}
            ("source" | ".", [file]) => match settings_in(file, state) {
                Some(settings) if !command.is_conditional => self.take_settings(&settings, state),
                _ => self.change_paths(state, |state| state.activate_venv(file.as_ref())),
            },
            (_, ["activate", prefix]) if CONDAS.contains(&name) => {
                self.change_paths(state, |state| state.activate_conda(prefix))
            }
            ("source" | ".", _) => self.change_paths(state, |_| false),
            _ if MODULE_COMMANDS.contains(&name) => self.change_paths(state, |_| false),
            _ => return false,
        }
        true
    }

    fn take_settings(&mut self, settings: &[Simple], state: &mut State) {
        let commands_after_last = self.commands_after_last;
        for setting in settings {
            self.follow(setting, state, MOST_NESTING);
        }
        (self.commands_after_last, self.sets_paths) = (commands_after_last, true);
    }

    /// `change` says whether it could tell the new paths.
    fn change_paths(&mut self, state: &mut State, change: impl FnOnce(&mut State) -> bool) {
        self.sets_paths = true;
        if !change(state) {
            state.forget_paths();
        }
    }

    fn assign(
        &mut self,
        state: &mut State,
        name: &str,
        value: &str,
        command: &Simple,
        exports: bool,
    ) {
        self.sets_export |=
            name == EXPORT && !(command.is_conditional && state.expand(value).contains('$'));
        self.sets_paths |=
            ["PATH", "PYTHONPATH"].contains(&name) || LOADER_VARIABLES.contains(&name);
        state.assign(
            name,
            Some(value).filter(|_| !command.is_conditional),
            exports,
        );
    }
}

/// The commands of a file to `source`, if all that it does is to set variables.
fn settings_in(file: &str, state: &State) -> Option<Vec<Simple>> {
    let commands = commands::of_script(&state.view.text(file.as_ref()).ok()??);
    let is_setting = |command: &Simple| {
        let only_assigns = command.words.iter().all(|word| assignment(word).is_some());
        !command.is_conditional && (only_assigns || SETTINGS.contains(&command.words[0].as_str()))
    };
    (commands.len() <= MOST_COMMANDS && commands.iter().all(is_setting)).then_some(commands)
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| is_name(name))
}

fn without_prefixes(mut words: &[String]) -> &[String] {
    let is_its_own =
        |word: &&String| word.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    while let [first, rest @ ..] = words
        && PREFIXES
            .iter()
            .any(|prefix| Path::new(first).ends_with(prefix))
    {
        words = &rest[rest.iter().take_while(is_its_own).count()..];
    }
    words
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::testing::Workshop;

    fn read(script: &str) -> Script {
        let environment = Environment::new(["PATH=/usr/bin:/bin", "HOME=/home/r", "OLD=1"]);
        let command = ["bash", "-c", script, "name", "first"].map(OsString::from);
        Script::read(&View::new(None, "/".into()), &command, &environment)
    }

    #[test]
    fn a_program_gets_the_variable_that_bash_gives_it() {
        for script in [
            "export X=a; printenv X",
            "X=a; printenv X",
            "X=a; export X; printenv X",
            "Y=b; X=\"$Y/${OLD}\" printenv X",
            "export X=a; X=$X:$1; timeout 5 printenv X",
            "export X=a; unset X; printenv X",
            "X=a true; printenv X",
            "export X=a; (cd /; export X=b); printenv X",
            "case 1 in 1) true ;; esac; (true; export X=b; printenv X)",
            "export X=a; bash -c 'X=b; exec printenv X'",
            "cd /usr; cd lib; export X=$PWD; printenv X",
        ] {
            let mut bash = Command::new("bash");
            bash.env_clear()
                .env("OLD", "1")
                .args(["-c", script, "name", "first"]);
            let printed = String::from_utf8(bash.output().unwrap().stdout).unwrap();
            let programs = read(script).programs;
            assert_eq!(programs.len(), 1, "{script}");
            assert_eq!(
                programs[0].environment.text("X").unwrap_or_default(),
                printed.trim(),
                "{script}"
            );
        }
    }

    #[test]
    fn a_sourced_file_is_followed_only_if_it_does_nothing_but_set_variables() {
        let shop = Workshop::new();
        let after_sourcing = |text: &str| {
            shop.write("env.sh", text);
            let mut script = read(&format!(". {}; /usr/bin/id", shop.path("env.sh").display()));
            let program = script.programs.remove(0);
            let path = program.environment.text("PATH");
            path.filter(|_| program.knows_libraries)
        };
        let plain = "# Paths\nTOP=/opt/mpi\nexport PATH=$TOP/bin:$PATH\necho ready\n";
        assert_eq!(after_sourcing(plain).unwrap(), "/opt/mpi/bin:/usr/bin:/bin");
        for more in [
            "module load x",
            "[ -d /x ] || return",
            "export LD_LIBRARY_PATH=$(pwd)",
        ] {
            assert_eq!(after_sourcing(&format!("{more}\n{plain}")), None, "{more}");
        }
    }

    #[test]
    fn nothing_is_claimed_of_what_only_a_shell_can_tell() {
        for script in [
            "module load cuda",
            ". ~/.bashrc",
            "export LD_LIBRARY_PATH=$(pwd)",
            "[ -d /x ] && export LD_LIBRARY_PATH=/x",
        ] {
            let script = read(&format!("{script}\n/usr/bin/id"));
            assert!(script.sets_paths && !script.programs[0].knows_libraries);
        }
        assert!(read("export LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH; id").programs[0].knows_libraries);
        assert!(
            read("$(cat interpreter) train.py; srun id")
                .programs
                .is_empty()
        );
    }
}
