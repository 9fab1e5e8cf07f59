//! Programs that start another under the environment that they got.

use std::{ffi::OsString, path::Path};

use crate::options::Options;

const NUMACTL: &str = "all,a balancing,b localalloc,l cpubind,c= cpunodebind,N= interleave,i= \
                       membind,m= physcpubind,C= preferred,p= preferred-many,P= \
                       weighted-interleave,w=";
const RUN: &str = "strict config=";

pub fn is_run(executable: &Path, arguments: &[OsString]) -> bool {
    executable.ends_with("gpu-preflight") && arguments.first().is_some_and(|word| word == "run")
}

/// The command that `executable` will start, if it is such a program and that is certain.
pub fn wrapped<'a>(executable: &Path, arguments: &'a [OsString]) -> Option<&'a [OsString]> {
    let options = if is_run(executable, arguments) {
        Options::scan(&arguments[1..], RUN)?
    } else if executable.ends_with("numactl") {
        Options::scan(arguments, NUMACTL)?
    } else {
        return None;
    };
    Some(options.rest)
}
