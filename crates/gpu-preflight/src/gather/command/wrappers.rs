//! Programs that start another under the environment that they got.

use std::{ffi::OsString, path::Path};

use crate::gather::options::Options;

const NUMACTL: &str = "all,a balancing,b localalloc,l cpubind,c= cpunodebind,N= interleave,i= membind,m= \
    physcpubind,C= preferred,p= preferred-many,P= weighted-interleave,w=";

/// The command that `executable` will start, if it is such a program and that is certain.
pub fn wrapped<'a>(executable: &Path, arguments: &'a [OsString]) -> Option<&'a [OsString]> {
    let options = match (executable.file_name()?.to_str()?, arguments) {
        ("numactl", _) => Options::scan(arguments, NUMACTL),
        ("gpu-preflight", [run, rest @ ..]) if run == "run" => Options::scan(rest, "strict config="),
        _ => None,
    };
    Some(options?.rest)
}
