//! What a command's executable needs, read from its files and never by running it.

use std::{ffi::OsString, io, os::unix::ffi::OsStrExt, time::Duration};

use super::{command, deadline, elf::Elf, mpi};
use crate::model::{environment::Environment, program::Program};

/// What is worth finding out.
#[derive(Clone, Copy)]
pub struct Question {
    pub cuda: bool,
    pub mpi: bool,
}

/// `None` if the command is no ELF program. Slurm or the shell will say so if it cannot run.
pub fn examine(
    command: &[OsString],
    environment: &Environment,
    question: Question,
    limit: Duration,
) -> Result<Option<Program>, String> {
    let what = format!("reading {} and its libraries", command[0].display());
    let (command, environment) = (command.to_vec(), environment.clone());
    deadline::within(limit, &what, move || {
        let Some(launch) = command::resolve(&command, &environment) else { return Ok(None) };
        let text = |error: io::Error| error.to_string();
        let mut elf = Elf::open(&launch.executable).map_err(text)?;
        let needed = elf.linking().map_err(text)?.needed;
        let started =
            if question.mpi { mpi::examine(&launch, &mut elf, &needed, &environment) } else { Program::default() };
        Ok(Some(Program {
            path: launch.executable.to_string_lossy().into_owned(),
            needs_cuda: if question.cuda { needs_cuda(&mut elf, &needed).map_err(text)? } else { None },
            ..started
        }))
    })
}

/// Linking CUDA is no evidence: a program may do so through a weak symbol, or for a library that it never calls.
fn needs_cuda(elf: &mut Elf, needed: &[OsString]) -> io::Result<Option<String>> {
    if elf.section(".nv_fatbin")?.is_some() {
        return Ok(Some("it carries GPU code".to_owned()));
    }
    if !needed.iter().any(|name| name.as_bytes().starts_with(b"libcuda")) {
        return Ok(None);
    }
    let is_cuda_call = |name: &str| {
        let rest = name.strip_prefix("cuda").or(name.strip_prefix("cu"));
        rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()))
    };
    Ok(elf.find_import(is_cuda_call)?.map(|call| format!("it calls {call}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gather::testing::Workshop;

    #[test]
    fn only_a_call_or_gpu_code_shows_that_cuda_is_needed() {
        let shop = Workshop::new();
        shop.build("libcuda.so.1", "int cuInit() {} int curl_init() {}", "");
        for (source, expected) in [
            ("int cuInit(); int main() { cuInit(); }", Some("it calls cuInit")),
            ("__attribute__((section(\".nv_fatbin\"))) int code = 1; int main() {}", Some("it carries GPU code")),
            ("__attribute__((weak)) int cuInit(); int main() { if (cuInit) cuInit(); }", None),
            ("int curl_init(); int main() { curl_init(); }", None),
        ] {
            let command = [shop.build("main", source, "@/libcuda.so.1").into()];
            let question = Question { cuda: true, mpi: true };
            let program = examine(&command, &Environment::default(), question, Duration::MAX).unwrap().unwrap();
            assert_eq!(program.needs_cuda.as_deref(), expected, "{source}");
        }
    }
}
