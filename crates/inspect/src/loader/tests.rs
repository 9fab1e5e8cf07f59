//! Each layout is given both to the resolver and to the real `ld.so --list`.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, process::Command};

use super::*;
use crate::testing::Workshop;

const MAIN: &str = "int main() {}";
const RPATH: &str = "-Wl,--disable-new-dtags,-rpath";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath";

/// Each library's real path, or `None` if it is not found.
type Listing = BTreeMap<String, Option<PathBuf>>;

fn resolve(program: &Path, variables: &[String]) -> Result<Listing, String> {
    let mut loader = Loader::start(
        &View::default(),
        &Elf::open(program).unwrap(),
        &Environment::new(variables),
    )?;
    loader.load_until(|_| false)?;
    let found = loader.objects[1..]
        .iter()
        .map(|object| (&object.name, fs::canonicalize(&object.path).ok()));
    let all = found.chain(loader.missing.iter().map(|name| (name, None)));
    let by_name = all.map(|(name, path)| (name.to_str().unwrap().to_owned(), path));
    Ok(by_name
        .filter(|(name, _)| name.starts_with("lib"))
        .collect())
}

fn ask_the_loader(program: &Path, variables: &[String]) -> Listing {
    let mut loader = Command::new(Elf::open(program).unwrap().interpreter().unwrap().unwrap());
    // `--list` stops at a missing library unless it is also tracing. It takes `$ORIGIN` from the
    // path as given.
    loader
        .env_clear()
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .envs(variables.iter().filter_map(|entry| entry.split_once('=')));
    let listed = loader
        .arg("--list")
        .arg(fs::canonicalize(program).unwrap())
        .output()
        .unwrap();
    let mut text = listed.stdout;
    if !listed.status.success() {
        let mut traced = Command::new(program);
        text = traced
            .env_clear()
            .envs(
                loader
                    .get_envs()
                    .map(|(name, value)| (name, value.unwrap())),
            )
            .output()
            .unwrap()
            .stdout;
    }
    let entry = |line: &str| {
        let (name, rest) = line.trim().split_once(" => ")?;
        Some((
            name.to_owned(),
            fs::canonicalize(rest.split(" (0x").next()?).ok(),
        ))
    };
    String::from_utf8(text)
        .unwrap()
        .lines()
        .filter_map(entry)
        .filter(|(name, _)| name.starts_with("lib"))
        .collect()
}

/// Asserts that both agree on every library, and that `library` comes from `folder`.
#[track_caller]
fn agree(shop: &Workshop, program: &Path, variables: &[&str], library: &str, folder: Option<&str>) {
    let variables: Vec<String> = variables.iter().map(|entry| shop.fill(entry)).collect();
    let ours = resolve(program, &variables).unwrap();
    assert_eq!(ours, ask_the_loader(program, &variables));
    assert_eq!(
        ours[library],
        folder.map(|folder| fs::canonicalize(shop.path(folder).join(library)).unwrap())
    );
}

/// `libleaf.so` in `a`, `b` and `c`, and `mid/libmid.so`, which needs it and has no search path.
fn workshop() -> Workshop {
    let shop = Workshop::new();
    for folder in ["a", "b", "c"] {
        shop.build(&format!("{folder}/libleaf.so"), "", "");
    }
    shop.build("mid/libmid.so", "", "@/a/libleaf.so");
    shop
}

#[test]
fn rpath_beats_the_variable_which_beats_runpath() {
    let shop = workshop();
    let rpath = shop.build("rpath", MAIN, &format!("@/a/libleaf.so {RPATH},@/a"));
    let runpath = shop.build("runpath", MAIN, &format!("@/a/libleaf.so {RUNPATH},@/a"));
    agree(
        &shop,
        &rpath,
        &["LD_LIBRARY_PATH=@/b"],
        "libleaf.so",
        Some("a"),
    );
    agree(
        &shop,
        &runpath,
        &["LD_LIBRARY_PATH=@/none;@/b:@/c"],
        "libleaf.so",
        Some("b"),
    );
    agree(
        &shop,
        &runpath,
        &["LD_LIBRARY_PATH="],
        "libleaf.so",
        Some("a"),
    );
}

#[test]
fn rpath_is_inherited_and_runpath_is_not() {
    let shop = workshop();
    let rpath = shop.build("rpath", MAIN, &format!("@/mid/libmid.so {RPATH},@/mid:@/b"));
    let runpath = shop.build(
        "runpath",
        MAIN,
        &format!("@/mid/libmid.so {RUNPATH},@/mid:@/b"),
    );
    agree(&shop, &rpath, &[], "libleaf.so", Some("b"));
    agree(&shop, &runpath, &[], "libleaf.so", None);

    shop.build(
        "mid/libmid.so",
        "",
        &format!("@/a/libleaf.so {RUNPATH},@/c"),
    );
    agree(&shop, &rpath, &[], "libleaf.so", Some("c"));
}

#[test]
fn origin_is_the_programs_real_folder_and_a_librarys_apparent_one() {
    let shop = workshop();
    shop.build(
        "a/deep/libmid.so",
        "",
        &format!("@/a/libleaf.so {RUNPATH},${{ORIGIN}}"),
    );
    symlink(shop.path("a/deep/libmid.so"), shop.path("c/libmid.so")).unwrap();
    let program = shop.build(
        "bin/main",
        MAIN,
        &format!("@/mid/libmid.so {RUNPATH},$ORIGIN/../c"),
    );
    symlink(program, shop.path("link")).unwrap();
    agree(&shop, &shop.path("link"), &[], "libleaf.so", Some("c"));
    agree(
        &shop,
        &shop.path("link"),
        &["LD_LIBRARY_PATH=$ORIGIN/../b"],
        "libleaf.so",
        Some("b"),
    );
}

#[test]
fn a_library_for_another_processor_is_passed_over() {
    let shop = workshop();
    let mut bytes = fs::read(shop.path("a/libleaf.so")).unwrap();
    bytes[18..20].copy_from_slice(&elf::abi::EM_SPARCV9.to_ne_bytes());
    shop.write("alien/libleaf.so", bytes);
    let program = shop.build("main", MAIN, "@/a/libleaf.so");
    agree(
        &shop,
        &program,
        &["LD_LIBRARY_PATH=@/alien:@/b"],
        "libleaf.so",
        Some("b"),
    );
}

#[test]
fn what_is_loaded_already_wins() {
    let shop = workshop();
    shop.build("mid/libmid.so", "", &format!("@/a/libleaf.so {RPATH},@/c"));
    let program = shop.build(
        "main",
        MAIN,
        &format!("@/mid/libmid.so @/a/libleaf.so {RUNPATH},@/mid:@/b"),
    );
    agree(&shop, &program, &[], "libleaf.so", Some("b"));

    let preload = [shop.fill("LD_PRELOAD=libnone.so @/a/libleaf.so")];
    let ours = resolve(&program, &preload).unwrap();
    assert!(!ours.contains_key("libleaf.so"));
    assert_eq!(ours, ask_the_loader(&program, &preload));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_build_tuned_for_the_processor_comes_first() {
    let shop = workshop();
    shop.build("a/glibc-hwcaps/x86-64-v2/libleaf.so", "", "");
    let program = shop.build("main", MAIN, "@/a/libleaf.so");
    agree(
        &shop,
        &program,
        &["LD_LIBRARY_PATH=@/a"],
        "libleaf.so",
        Some("a/glibc-hwcaps/x86-64-v2"),
    );
}

#[test]
fn the_systems_own_programs_resolve_alike_through_the_cache() {
    let is_dynamic = |path: &PathBuf| {
        let is_plain = fs::metadata(path).is_ok_and(|status| status.mode() & 0o6000 == 0);
        is_plain && Elf::open(path).is_ok_and(|elf| elf.interpreter().unwrap().is_some())
    };
    let all = fs::read_dir("/usr/bin")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let programs: Vec<PathBuf> = all.filter(is_dynamic).take(150).collect();
    assert!(programs.len() > 50);
    for program in programs {
        assert_eq!(
            resolve(&program, &[]).unwrap(),
            ask_the_loader(&program, &[]),
            "{}",
            program.display()
        );
    }
}

#[test]
fn what_cannot_be_told_is_an_error_that_names_the_file() {
    let shop = workshop();
    let program = shop.build("main", MAIN, "@/a/libleaf.so");
    shop.write(
        "cut/libleaf.so",
        &fs::read(shop.path("a/libleaf.so")).unwrap()[..200],
    );
    fs::create_dir(shop.path("fifo")).unwrap();
    nix::unistd::mkfifo(&shop.path("fifo/libleaf.so"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (folder, cause) in [
        ("cut", "cut/libleaf.so is not a whole ELF file"),
        ("fifo", "fifo/libleaf.so: not a regular file"),
        ("$LIB", "$LIB stands for"),
    ] {
        let error = resolve(
            &program,
            &[shop.fill(&format!("LD_LIBRARY_PATH=@/{folder}:@/a"))],
        )
        .unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_default_folders_are_those_that_the_loader_lists() {
    let loader = Elf::open(Path::new("/bin/true"))
        .unwrap()
        .interpreter()
        .unwrap()
        .unwrap();
    let help =
        String::from_utf8(Command::new(&loader).arg("--help").output().unwrap().stdout).unwrap();
    let listed: Vec<&Path> = help
        .lines()
        .filter_map(|line| line.trim().strip_suffix(" (system search path)"))
        .map(Path::new)
        .collect();
    assert_eq!(search::built_in_folders(&fs::read(loader).unwrap()), listed);
    // EL9 on aarch64 has its loader in /lib.
    let el9 = b"/lib/ld-linux-aarch64.so.1\0\x07/lib64/\0/usr/lib64/\0\0";
    assert_eq!(
        search::built_in_folders(el9),
        ["/lib64", "/usr/lib64"].map(PathBuf::from)
    );
}
