//! Which of the lines at the end of an output belong to its last failure.
//!
//! A job that once complained of CUDA, and later died of a `KeyError`, failed for its own reason.

use memchr::memmem;

use super::{
    lines::{Hit, Matcher, Weight},
    output::Output,
    symptom::Symptom,
};

/// srun's report of a task's failure can overtake the task's own words, and is about this long.
const SRUNS_LINE: usize = 150;

#[derive(Clone, Debug, Default)]
pub struct LastWords {
    /// The symptoms of the last failure, the most telling first. Empty if it had none.
    pub last: Vec<Hit>,
    /// Those from before it, in the same order.
    pub earlier: Vec<Hit>,
    /// It is no symptom while any other words, here or in a log, say why that `mpirun` failed.
    pub silent_mpirun: Option<Hit>,
    /// The output shows that a program died of them, whatever the job's status.
    pub show_death: bool,
    /// srun spoke along with them, so they came from one of its steps.
    pub are_a_steps: bool,
    /// A launcher, or MPI itself, has ended the run for them.
    pub are_a_launchers: bool,
    /// An exception follows them. They are its reason only if its program started theirs.
    pub may_be_a_childs: bool,
    /// The shell has said that their program aborted.
    pub end_in_an_abort: bool,
    pub is_cancelled: bool,
    /// An exception ends them. If they have no symptom, that is the whole story.
    pub have_own_reason: bool,
    /// The last exception comes from a `raise`.
    pub are_raised: bool,
    /// A rank died of an error of its own before any failed to reach the others.
    pub lost_a_peer: bool,
    /// How many lines of other text follow them.
    pub lines_after: usize,
    /// Where they start in the output.
    pub start: usize,
}

impl LastWords {
    /// For an output that cannot be read.
    pub fn of_symptoms(symptoms: &[Symptom]) -> Self {
        Self {
            last: symptoms.iter().copied().map(Hit::of).collect(),
            show_death: true,
            ..Self::default()
        }
    }

    /// `tail` has no terminal escapes.
    pub fn read(tail: &str, matcher: &Matcher) -> Self {
        Self::of(tail, Output::new(tail, matcher, false))
    }

    /// The same where one of several tasks has failed, and the others may have written on.
    pub fn read_mixed(tail: &str, matcher: &Matcher) -> Self {
        Self::of(tail, Output::new(tail, matcher, true))
    }

    fn of(tail: &str, output: Output) -> Self {
        let of_child = output.start_of_childs_failure();
        let start = of_child.unwrap_or_else(|| output.start_of_last_failure());
        let mut words = Self {
            may_be_a_childs: of_child.is_some(),
            is_cancelled: output
                .hits
                .iter()
                .any(|hit| hit.symptom == Symptom::Cancelled),
            lost_a_peer: output.has_own_exception_before(Symptom::Rendezvous),
            have_own_reason: output.closing_exception().is_some(),
            are_raised: output.is_raised_on_purpose(),
            silent_mpirun: output.silent_mpirun(),
            start,
            ..Self::default()
        };
        for hit in output
            .hits
            .iter()
            .rev()
            .filter(|hit| hit.symptom.has_cause())
        {
            let is_last = hit.place.start >= start && output.may_have_died_of(hit);
            let list = if is_last {
                &mut words.last
            } else {
                &mut words.earlier
            };
            if !list.iter().any(|other| other.symptom == hit.symptom) {
                list.push(hit.clone());
            }
        }
        if words.last.is_empty() {
            words.last.extend(output.complaint(start));
        }
        words.last.sort_by_key(|hit| hit.symptom);
        words.earlier.sort_by_key(|hit| hit.symptom);

        if let Some(first) = words.last.iter().map(|hit| hit.place.start).min() {
            let is_fatal = |hit: &Hit| hit.weight == Weight::Fatal && hit.place.start >= first;
            words.are_a_launchers = output.has_launcher_failed(first);
            words.end_in_an_abort = output.has_aborted(first);
            words.show_death = words.are_a_launchers
                || output.has_uncaught_exception()
                || output.hits.iter().any(is_fatal);
            words.lines_after = words
                .last
                .iter()
                .map(|hit| output.other_lines_after(hit))
                .min()
                .unwrap_or(0);
            words.start = if output.exception.is_some() {
                start
            } else {
                first
            };
            let around = &tail.as_bytes()[words.start.saturating_sub(SRUNS_LINE)..];
            words.are_a_steps = memmem::find(around, b"srun: ").is_some();
        }
        words
    }

    pub fn has(&self, symptom: Symptom) -> bool {
        self.find(symptom).is_some()
    }

    pub fn find(&self, symptom: Symptom) -> Option<&Hit> {
        let mut hits = self.last.iter().chain(&self.earlier);
        hits.find(|hit| hit.symptom == symptom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::output::{CHAINS, TRACEBACK};

    const NO_GPU: &str = "RuntimeError: No CUDA GPUs are available";

    fn traceback(exception: &str) -> String {
        format!("{TRACEBACK}:\n  File \"a.py\", line 1, in <module>\n    run()\n{exception}\n")
    }

    fn last(output: &str) -> Vec<Symptom> {
        let words = LastWords::read(output, &Matcher::for_tail());
        words.last.iter().map(|hit| hit.symptom).collect()
    }

    #[test]
    fn what_follows_from_a_failure_does_not_hide_it() {
        let no_gpu = traceback(NO_GPU);
        for output in [
            format!("{no_gpu}srun: error: gpu01: task 0: Exited with exit code 1\nfinished"),
            no_gpu.clone() + &traceback("torch.distributed.elastic.errors.ChildFailedError: "),
            no_gpu.clone() + &traceback("RuntimeError: Connection closed by peer [10.0.0.2]:4"),
            format!(
                "{no_gpu}\n{}:\n\n{}",
                CHAINS[0],
                traceback("ValueError: no backend")
            ),
            no_gpu
                .lines()
                .map(|line| format!(" 3: [rank3]: {line}\n"))
                .collect(),
            traceback("KeyError: 'lr'") + &no_gpu,
            format!("no CUDA-capable device is detected\n{}", "EDDY::: load(): Exception thrown\n".repeat(5)),
            "  what():  no CUDA-capable device is detected\nworker 1 is gone".to_owned(),
            "no CUDA-capable device is detected\nsrun: error: gpu01: task 0: Exited\ndone".to_owned(),
            "Last error:\nno CUDA-capable device is detected\nChildFailedError:\n=====\ntrain.py FAILED".to_owned(),
            format!("10%\r20%\r{NO_GPU}"),
            format!("{no_gpu}RuleException:\nError in rule a:\n    jobid: 0\nWorkflowError:\nAt least one job did not complete successfully."),
            format!("{no_gpu}cp: cannot stat 'model.pt': No such file or directory"),
            "no CUDA-capable device is detected\nMPI_ABORT was invoked on rank 0\nwith errorcode 1.".to_owned(),
            no_gpu.clone()
                + &traceback("EOFError: ").replace("a.py", "/env/torch/distributed/rendezvous.py")
                + "ChildFailedError:",
            "no CUDA-capable device is detected\nAborted\nfinished".to_owned(),
            "no CUDA-capable device is detected\njob: line 4: 812 Aborted                 ./a\nend".to_owned(),
        ] {
            assert_eq!(last(&output), [Symptom::NoDevice], "{output}");
        }
    }

    #[test]
    fn a_later_failure_of_the_jobs_own_does() {
        for output in [
            traceback(NO_GPU) + &traceback("KeyError: 'lr'"),
            format!("{NO_GPU}\n[rank0]: KeyboardInterrupt"),
            format!("{NO_GPU}\nusing the CPU\ncat: input: No such file or directory"),
            format!("{NO_GPU}\n{}", "epoch\n".repeat(200)),
            format!(
                "job: line 2: module: command not found\n{}",
                "epoch\n".repeat(5)
            ),
            "E failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"
                .to_owned(),
            "No devices were found\nusage: train.py [-h]".to_owned(),
            "libjpeg.so.9: cannot open shared object file\nbad config\nsrun: error: gpu01: task 0"
                .to_owned(),
            "no CUDA-capable device is detected\ncaught an exception, using the CPU\nfatal: bad input"
                .to_owned(),
            "Running on GPU: 0".to_owned(),
            traceback(NO_GPU) + &traceback("KeyError: 'lr'") + "ChildFailedError:",
            format!("{}on the CPU\n{}ChildFailedError:", traceback(NO_GPU), traceback("KeyError: 'lr'")),
            "no CUDA-capable device is detected\nepoch 1\nAborted (core dumped)".to_owned(),
            "no CUDA-capable device is detected\nAborted the search for one\nbad input".to_owned(),
            "no CUDA-capable device is detected; using the CPU\nsrun: error: gpu01: task 0".to_owned(),
            "no CUDA-capable device is detected\nepoch 1\nloss is NaN\nChildFailedError:".to_owned(),
            "no CUDA-capable device is detected\nFinished job 1.\nbad input\nError in rule b:".to_owned(),
            "+ grep 'CUDA error: invalid device ordinal' train.log".to_owned(),
            traceback("ValueError: batch size 7 is not divisible by the number of GPUs"),
            "using the GPU\n".to_owned() + &traceback("ValueError: /data/gpu/x on gpu01"),
        ] {
            assert_eq!(last(&output), [], "{output}");
        }
    }

    #[test]
    fn a_launchers_failure_is_a_drivers_reason_only_if_that_gives_up_for_it() {
        let no_slots = "There are not enough slots available in the system to satisfy the 4\n";
        let bug = traceback("KeyError: 'energy'");
        let raised = bug.replace("run()", "raise KeyError('energy')");
        assert_eq!(
            last(&format!("{no_slots}aborting the run\n{raised}")),
            [Symptom::Slots]
        );
        assert_eq!(last(&format!("{no_slots}finished\n{raised}")), []);
        assert_eq!(last(&format!("{no_slots}{bug}")), []);
    }

    #[test]
    fn only_an_abort_is_taken_to_follow_from_the_error_before_it() {
        let aborts = |output: &str| LastWords::read(output, &Matcher::for_tail()).end_in_an_abort;
        assert!(aborts(
            "CUDA error: invalid device ordinal\nAborted (core dumped)"
        ));
        assert!(!aborts(
            "CUDA error: invalid device ordinal\nSegmentation fault (core dumped)"
        ));
        assert!(!aborts(&(traceback(NO_GPU) + "Aborted")));
    }

    #[test]
    fn ranks_that_wait_for_one_that_has_died_get_no_note() {
        let explained = |output: &str| {
            let words = LastWords::read(output, &Matcher::for_tail());
            crate::failure::explain(&words, &Default::default()).is_some()
        };
        let waited = traceback("torch.distributed.DistNetworkError: Connection reset by peer")
            + &traceback("torch.distributed.elastic.RendezvousConnectionError: it has failed");
        assert!(explained(&waited));
        assert!(!explained(&(traceback("KeyError: 'lr'") + &waited)));
    }

    #[test]
    fn a_line_that_was_only_printed_shows_no_death() {
        let shows_death = |output: &str| LastWords::read(output, &Matcher::for_tail()).show_death;
        assert!(shows_death(&traceback(NO_GPU)));
        assert!(shows_death(&format!(
            "{NO_GPU}\nChildFailedError:\ntrain.py FAILED"
        )));
        assert!(!shows_death(&format!("{NO_GPU}\nusing the CPU")));
        assert!(!shows_death(&format!(
            "ERROR:root:falling back\n{}",
            traceback(NO_GPU)
        )));
    }

    #[test]
    fn unknown_words_about_the_gpu_are_the_weakest_symptom() {
        assert_eq!(last("this needs a GPU!"), [Symptom::AboutGpu]);
    }
}
