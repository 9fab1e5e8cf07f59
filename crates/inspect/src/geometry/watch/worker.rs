//! A worker whose script expects to be started in another way than it was.

use preflight_core::model::geometry::LoneRank;

use super::{
    Scene,
    forming::{self, INIT, has_group, is_spawned},
    process::{self, Running},
};
use crate::geometry::{signs, starts_tasks_alike};

/// The step's second worker, or one of its second task, speaks for all.
pub fn misfit(process: &Running, scene: &Scene) -> Option<LoneRank> {
    let number = |name| process.environment.number(name);
    if process.environment.get("TORCHELASTIC_RUN_ID").is_some() {
        let is_second = number("RANK") == Some(1) && number("LOCAL_RANK") == Some(1);
        return (is_second && takes_tasks_number(&process.script()))
            .then_some(LoneRank::TakesTasksNumber);
    }
    let is_of_second_task = number("SLURM_PROCID") == Some(1) && number("SLURM_LOCALID") == Some(1);
    if !is_of_second_task || !is_spawned(process) || !scene.starts_python() {
        return None;
    }
    if has_group(*scene.parents.get(&process.pid)?) {
        return None;
    }
    let script = process::script_of(&scene.command, &scene.view);
    let starts_all_ranks = script.contains(".spawn(") && script.contains(INIT);
    let is_alike = starts_tasks_alike(&scene.step, &scene.environment)
        && signs::is_text_blind_to_task(&script);
    (starts_all_ranks && is_alike).then_some(LoneRank::SpawnedByEveryTask)
}

/// Whether the rank that it gives torch can only be Slurm's.
fn takes_tasks_number(script: &str) -> bool {
    let bare = forming::bare(script);
    let ways_to_launchers = [
        "RANK]",
        "RANK)",
        "RANK,",
        "--local",
        "TORCHELASTIC",
        "torchelastic",
    ];
    let sets_rank = |line: &str| line.contains("rank=") && line.contains("SLURM_PROCID");
    let chooses = |line: &str| line.starts_with("if") && !line.contains("__name__");
    let gives_rank = |call: &str| {
        call.split(")\n")
            .next()
            .is_some_and(|it| it.contains("rank="))
    };
    let mut calls = bare
        .split(&format!("{INIT}("))
        .skip(1)
        .map(gives_rank)
        .collect::<Vec<_>>();
    calls.dedup();
    calls == [true]
        && bare.lines().any(sets_rank)
        && !bare
            .lines()
            .take_while(|line| !sets_rank(line))
            .any(chooses)
        && !ways_to_launchers.iter().any(|it| bare.contains(it))
}

#[cfg(test)]
mod tests {
    use super::takes_tasks_number;

    #[test]
    fn a_script_that_can_learn_its_rank_in_any_other_way_is_left_alone() {
        let of_slurm = "rank = int(os.environ['SLURM_PROCID'])\n";
        let given = "init_process_group('gloo', rank=rank)\n";
        assert!(takes_tasks_number(&[of_slurm, given].concat()));
        assert!(!takes_tasks_number(&format!(
            "if args.slurm:\n  {of_slurm}{given}"
        )));
        for rest in [
            "init_process_group('gloo')\nprint(rank=rank)\n".to_owned(),
            format!("rank = int(os.environ.get('RANK', rank))\n{given}"),
            format!("if on_slurm:\n  {given}else:\n  init_process_group('gloo')\n"),
        ] {
            assert!(!takes_tasks_number(&format!("{of_slurm}{rest}")), "{rest}");
        }
    }
}
