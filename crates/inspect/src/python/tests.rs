//! Generated layouts, each given both to the model and to a real interpreter.

use std::{fs, os::unix::fs::symlink, process::Command};

use proptest::{
    sample::{select, subsequence},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::*;
use crate::testing::Workshop;

/// More interpreters to compare with, as `make test-pythons` gives them.
const MORE: &str = "GPU_PREFLIGHT_PYTHONS";
const SHOW_PATH: &str = "import sys; print(*sys.path, sep='\\n')";
const VARIABLES: [&str; 5] = [
    "HOME=@/home",
    "PYTHONPATH=@/listed:@/absent",
    "PYTHONUSERBASE=@/base",
    "PYTHONNOUSERSITE=1",
    "PYTHONSAFEPATH=1",
];
const SOURCES: [&str; 4] = ["@/work/show.py", "@/work/link.py", "show.py", "-m show"];

fn ask(
    shop: &Workshop,
    python: &Path,
    words: &[impl AsRef<OsStr>],
    variables: &[String],
) -> String {
    let mut command = Command::new(python);
    command
        .env_clear()
        .envs(variables.iter().filter_map(|entry| entry.split_once('=')));
    String::from_utf8(
        command
            .current_dir(shop.path("work"))
            .args(words)
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

/// Makes venvs of `system`, and every folder that any layout could search. Gives the interpreters.
fn lay_out(shop: &Workshop, system: &Path) -> Vec<PathBuf> {
    shop.write("work/show.py", SHOW_PATH);
    symlink(
        shop.write("elsewhere/show.py", SHOW_PATH),
        shop.path("work/link.py"),
    )
    .unwrap();
    let version = ask(
        shop,
        system,
        &["-c", "import os; print(os.__file__.split('/')[-2], end='')"],
        &[],
    );
    let mut interpreters = vec![system.to_owned()];
    for (name, option) in [
        ("closed", "--symlinks"),
        ("copied", "--copies"),
        ("open", "--system-site-packages"),
    ] {
        ask(
            shop,
            system,
            &[
                "-m",
                "venv",
                "--without-pip",
                option,
                &shop.fill(&format!("@/{name}")),
            ],
            &[],
        );
        shop.write(
            &format!("{name}/lib/{version}/site-packages/more.pth"),
            shop.fill("# none\r\n@/more\r\n"),
        );
        interpreters.push(shop.path(name).join("bin/python"));
    }
    for prefix in ["closed", "open", "base", "home/.local"] {
        for folder in [
            "lib/#/site-packages",
            "lib/#/dist-packages",
            "local/lib/#/dist-packages",
            "lib/python3/dist-packages",
        ] {
            fs::create_dir_all(shop.path(prefix).join(folder.replace('#', &version))).unwrap();
        }
    }
    for folder in ["more", "listed"] {
        fs::create_dir(shop.path(folder)).unwrap();
    }
    interpreters
}

fn compare_with(system: &Path) {
    let shop = Workshop::new();
    let interpreters = lay_out(&shop, system);
    let standard = ask(
        &shop,
        system,
        &[
            "-c",
            "import os; print(os.path.dirname(os.__file__), end='')",
        ],
        &[],
    );
    let cases = (
        select(interpreters),
        subsequence(vec!["-u", "-s", "-E", "-I", "-S"], 0..=1),
        select(&SOURCES[..]),
        subsequence(VARIABLES.to_vec(), 0..=3),
    );
    let config = Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(python, options, source, variables)| {
        let words = shop.words(&[options, vec![source]].concat().join(" "));
        let variables: Vec<String> = variables.iter().map(|entry| shop.fill(entry)).collect();
        let printed = ask(&shop, &python, &words, &variables);
        // With a safe path, `-m` finds nothing to run.
        proptest::prop_assume!(!printed.is_empty());
        let is_standard = |line: &&str| line.starts_with(&standard) && !line.ends_with("-packages");
        let mut expected: Vec<PathBuf> = printed
            .lines()
            .filter(|line| !is_standard(line))
            .flat_map(fs::canonicalize)
            .collect();
        expected.dedup();

        let view = View::new(None, shop.path("work"));
        let model = Python::of(
            &view,
            &python,
            &Invocation::parse(&words),
            &Environment::new(&variables),
        )
        .unwrap();
        let found: Vec<PathBuf> = model
            .folders
            .into_iter()
            .map(|folder| folder.path)
            .collect();
        proptest::prop_assert_eq!(found, expected);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_path_is_the_one_that_python_itself_builds() {
    compare_with(Path::new("/usr/bin/python3"));
    for python in env::var_os(MORE).iter().flat_map(env::split_paths) {
        compare_with(&python);
    }
}

#[test]
fn without_home_the_user_database_names_the_users_folder() {
    let shop = Workshop::new();
    shop.write("work/empty", "");
    let real = ask(
        &shop,
        Path::new("/usr/bin/python3"),
        &["-c", "import site; print(site.getuserbase(), end='')"],
        &[],
    );
    assert_eq!(
        user_base(&Environment::default()).unwrap(),
        Path::new(&real)
    );
}
