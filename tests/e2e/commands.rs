//! `check` inside jobs, and what `make install` leaves.

use std::{process::Command, thread};

use crate::harness::{Site, can_run, codes, repository};

#[test]
fn check_sees_what_the_script_did_and_its_facts_replay_elsewhere() {
    let cluster = start!(Site::new());
    cluster
        .batch("--gres=gpu:1", "gpu-preflight check")
        .succeeded()
        .says("gpu-preflight: ok on gpu01 (job 1, step batch");

    let job = cluster.batch(
        "--gres=gpu:1",
        "unset SLURM_STEP_ID
         SECRET=hunter2 CUDA_VISIBLE_DEVICES=2 gpu-preflight check --json -- which-gpu hunter2 | tee saved",
    );
    assert_eq!(codes(&[job.json()]), ["error mask-mismatch"]);
    assert!(!job.stdout.contains("hunter2"), "{job}");
    assert_eq!(
        cluster
            .user("gpu-preflight check --json --from saved")
            .json(),
        job.json()
    );
    let replayed = cluster.user("gpu-preflight check --from - <saved");
    assert_eq!(
        replayed
            .says("error[mask-mismatch] on gpu01")
            .says("use CUDA_VISIBLE_DEVICES=0")
            .status,
        1
    );
}

#[test]
fn check_first_shows_what_was_found_and_to_that_user_alone() {
    let cluster = start!(Site::new().keeping_masks());
    let script =
        "until grep -qs mask /run/gpu-preflight/jobs/1.$UID/records.jsonl; do sleep 0.1; done
                  gpu-preflight check; touch up; until [[ -e go ]]; do sleep 0.1; done";
    cluster
        .user(&format!(
            "sbatch --gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3 -o out -e err <<'END'\n#!/bin/bash\n{script}\nEND"
        ))
        .succeeded();
    cluster.wait_until("the job has looked", || {
        cluster.user("test -e up").status == 0
    });
    cluster
        .try_on(
            "gpu01",
            "as-user neighbour cat /run/gpu-preflight/jobs/1.4241/records.jsonl",
        )
        .says("Permission denied");
    cluster
        .try_on(
            "gpu01",
            "as-user researcher touch /run/gpu-preflight/jobs/1.4241/new",
        )
        .says("Permission denied");
    cluster
        .job("touch go; cat out")
        .says("Found earlier in this job:\ngpu-preflight: fixed[mask-mismatch]")
        .says("Now:\ngpu-preflight: ok");
}

#[test]
fn check_in_sallocs_shell_on_the_login_node_blames_nothing() {
    let cluster = start!(Site::new());
    cluster
        .job("salloc --gres=gpu:1 gpu-preflight check -- hello-mpich")
        .succeeded()
        .says("unknown on head (outside a job)")
        .says("works with --mpi=pmi2");
    // It has libcuda, as a shared image would, and no driver.
    cluster
        .user("gpu-preflight check --deep")
        .succeeded()
        .says("unknown on head");
    cluster.inject("* fabric-manager 2");
    assert_eq!(
        cluster
            .try_on("gpu01", "gpu-preflight check --deep")
            .says("error[cuda-init-failed]")
            .status,
        1
    );
}

#[test]
fn make_install_honours_prefix_and_destdir_and_the_plugin_finds_its_checker() {
    if !can_run() {
        return;
    }
    let site = Site::new().keeping_masks().file(
        "/etc/lab/setup",
        "rm -r /usr/bin/gpu-preflight /usr/lib/gpu-preflight; cp /opt/site/share/gpu-preflight/plugstack.conf /etc/slurm",
    );
    let mut make = Command::new("make");
    make.args(["--silent", "install", "PREFIX=/opt/site"])
        .arg(format!("DESTDIR={}", site.root().display()));
    assert!(make.current_dir(repository()).status().unwrap().success());
    start!(site)
        .job("CUDA_VISIBLE_DEVICES=3 srun --gres=gpu:1 which-gpu")
        .printed(&["running on /dev/nvidia0"]);
}

#[test]
fn make_install_never_leaves_a_file_that_slurm_runs_missing_or_cut_short() {
    if !can_run() {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    let install = || {
        let mut make = Command::new("make");
        make.args([
            "--silent",
            "install",
            &format!("DESTDIR={}", root.path().display()),
        ]);
        assert!(make.current_dir(repository()).status().unwrap().success());
    };
    let files = [
        "bin/gpu-preflight",
        "lib/gpu-preflight/libgpu_preflight.so",
        "share/gpu-preflight/prolog",
    ];
    let sizes = || files.map(|file| root.path().join("usr").join(file).metadata().unwrap().len());
    install();
    let whole = sizes();
    thread::scope(|scope| {
        let installs = scope.spawn(|| (0..10).for_each(|_| install()));
        while !installs.is_finished() {
            assert_eq!(sizes(), whole);
        }
    });
}

#[test]
fn installing_the_tests_packages_leaves_no_service_enabled_that_was_not() {
    // It enables a service by the two commands that Debian's packages use.
    let apt = "#!/bin/sh\nDPKG_MAINTSCRIPT_PACKAGE=munge deb-systemd-helper enable munge.service; update-rc.d munge defaults";
    let cluster = start!(Site::new().file("/opt/lab/bin/apt-get", apt));
    cluster.admin(
        "find /etc/systemd/system /etc/rc?.d /var/lib/systemd -name '*munge*' -delete
         ln -sf /lib/systemd/system/slurmd.service /etc/systemd/system/multi-user.target.wants",
    );
    let enabled = || {
        cluster.admin(
            "find /etc/systemd/system/*.wants /etc/rc?.d -name '*.service' -o -name 'S*' | sort",
        )
    };
    let before = enabled();
    cluster.admin(&format!(
        "{}/tests/cluster/need a-package-that-is-not-installed",
        repository().display()
    ));
    assert_eq!(enabled(), before);
    cluster.admin("find /etc/rc?.d /var/lib/systemd -name '*munge*' -delete; apt-get install");
    assert!(enabled().contains("munge.service") && before.contains("slurmd.service"));
}
