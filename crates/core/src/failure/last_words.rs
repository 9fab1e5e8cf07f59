//! Which of the lines at the end of an output belong to its last failure.
//!
//! A job that once complained of CUDA, and later died of a `KeyError`, failed for its own reason.

use memchr::memmem;

use super::{
    lines::{Hit, Matcher, Weight},
    symptom::Symptom,
};

const TRACEBACK: &str = "Traceback (most recent call last)";
/// Python prints these between the tracebacks of one failure.
const CHAINS: [&str; 2] = [
    "During handling of the above exception",
    "The above exception was the direct cause",
];
const EXCEPTION_ENDINGS: [&str; 3] = ["Error", "Exception", "Interrupt"];
const GPU_WORDS: [&str; 3] = ["cuda", "gpu", "nvidia"];

/// How many lines may follow one that still counts among the last words. A backtrace, or an MPI's
/// account of its abort, is long.
fn most_lines_after(weight: Weight) -> usize {
    match weight {
        Weight::Fatal => 300,
        Weight::Error => 100,
        Weight::Warning => 3,
    }
}

#[derive(Clone, Debug, Default)]
pub struct LastWords {
    /// The symptoms of the last failure, the most telling first. Empty if it had none.
    pub last: Vec<Hit>,
    /// Those from before it, in the same order.
    pub earlier: Vec<Hit>,
    /// The output shows that a program died of them, whatever the job's status.
    pub show_death: bool,
    /// srun spoke after them, so they came from one of its steps.
    pub are_a_steps: bool,
    pub is_cancelled: bool,
    /// An exception ends them. If they have no symptom, that is the whole story.
    pub have_own_reason: bool,
    /// Where they start in the output.
    pub start: usize,
}

struct Line<'a> {
    start: usize,
    text: &'a str,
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
        let hits = matcher.hits(tail.as_bytes());
        let is_echo = |line: &Line| {
            let at = hits.partition_point(|hit| hit.place.end <= line.start);
            hits.get(at).is_some_and(|hit| {
                matches!(hit.symptom, Symptom::Echo | Symptom::Harmless)
                    && hit.place.start < line.start + line.text.len()
            })
        };
        let mut lines = lines_of(tail);
        lines.retain(|line| !is_echo(line) && !is_ours(line.text));
        let lines_after =
            |hit: &Hit| lines.len() - lines.partition_point(|line| line.start < hit.place.end);

        let exception = last_exception(&lines);
        let own_line = hits.iter().rfind(|hit| hit.symptom == Symptom::Own);
        let mut start = exception.map_or(0, |(first, _)| lines[first].start);
        // An MPI's account of its abort may well mention a missing file.
        let has_fatal = hits.iter().any(|hit| {
            hit.symptom.has_cause() && hit.weight == Weight::Fatal && hit.place.start >= start
        });
        if let Some(own) = own_line.filter(|_| !has_fatal) {
            start = start.max(own.place.start);
        }

        let mut words = Self {
            is_cancelled: hits.iter().any(|hit| hit.symptom == Symptom::Cancelled),
            have_own_reason: exception
                .is_some_and(|(_, last)| lines.len() - last <= most_lines_after(Weight::Warning)),
            start,
            ..Self::default()
        };
        for hit in hits.iter().rev().filter(|hit| hit.symptom.has_cause()) {
            let is_last =
                hit.place.start >= start && lines_after(hit) <= most_lines_after(hit.weight);
            let list = if is_last {
                &mut words.last
            } else {
                &mut words.earlier
            };
            if !list.iter().any(|other| other.symptom == hit.symptom) {
                list.push(hit.clone());
            }
        }
        // Code that fails on an answer which it did not check may name no error that we know.
        let closing = match exception {
            Some((_, last)) if words.have_own_reason && lines[last].start >= start => {
                &lines[last..=last]
            }
            _ if own_line.is_some() => &[],
            _ => &lines[lines.len().saturating_sub(3)..],
        };
        if words.last.is_empty()
            && let Some(line) = closing.iter().find(|line| speaks_of_gpu(line.text))
        {
            words.last.push(Hit {
                place: line.start..line.start + line.text.len(),
                weight: Weight::Warning,
                ..Hit::of(Symptom::AboutGpu)
            });
        }
        words.last.sort_by_key(|hit| hit.symptom);
        words.earlier.sort_by_key(|hit| hit.symptom);

        if let Some(first) = words.last.iter().map(|hit| hit.place.start).min() {
            let is_fatal = |hit: &Hit| hit.weight == Weight::Fatal && hit.place.start >= first;
            let has_traceback = exception.is_some() && tail[start..].contains(TRACEBACK);
            words.show_death = has_traceback || hits.iter().any(is_fatal);
            words.are_a_steps = memmem::find(&tail.as_bytes()[first..], b"srun: ").is_some();
            words.start = if exception.is_some() { start } else { first };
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

fn lines_of(text: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    let mut start = 0;
    for piece in text.split(['\n', '\r']) {
        if !piece.trim().is_empty() {
            lines.push(Line { start, text: piece });
        }
        start += piece.len() + 1;
    }
    lines
}

fn is_ours(line: &str) -> bool {
    ["gpu-preflight: ", "  found: ", "  help: ", "  changed: "]
        .iter()
        .any(|start| without_rank(line).starts_with(start))
}

/// srun's `--label`, torch and mpirun put a rank before each line.
fn without_rank(line: &str) -> &str {
    let is_rank = |label: &str| {
        label.trim_start().parse::<u32>().is_ok() || label.starts_with('[') && !label.contains(' ')
    };
    match line.split_once(':') {
        Some((label, rest)) if is_rank(label) => {
            without_rank(rest.strip_prefix(' ').unwrap_or(rest))
        }
        _ => line,
    }
}

fn is_exception(line: &str) -> bool {
    let name = without_rank(line).split(':').next().unwrap_or_default();
    let is_name = name
        .chars()
        .all(|it| it.is_alphanumeric() || it == '.' || it == '_');
    is_name
        && EXCEPTION_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending))
}

/// The first and the last line of Python's last exception, with its traceback and those of the
/// exceptions that led to it.
fn last_exception(lines: &[Line]) -> Option<(usize, usize)> {
    let last = lines.iter().rposition(|line| is_exception(line.text))?;
    let mut first = last;
    let mut may_pass_exception = false;
    for at in (0..last).rev() {
        let text = lines[at].text;
        if is_exception(text) {
            if !may_pass_exception {
                break;
            }
            (first, may_pass_exception) = (at, false);
        } else if text.contains(TRACEBACK) {
            first = at;
            let is_chained = |line: &Line| CHAINS.iter().any(|chain| line.text.contains(chain));
            may_pass_exception = lines[..at].last().is_some_and(is_chained);
            if !may_pass_exception {
                break;
            }
        }
    }
    Some((first, last))
}

/// A whole word, since nodes and paths are often named after GPUs.
fn speaks_of_gpu(line: &str) -> bool {
    let mut words = line.split([' ', ':', ',', '!', '(', ')']);
    words.any(|word| {
        let word = word.trim_end_matches(['.', 's']);
        GPU_WORDS
            .iter()
            .any(|known| word.eq_ignore_ascii_case(known))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
            format!("10%\r20%\r{NO_GPU}"),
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
            "using the GPU\n".to_owned() + &traceback("ValueError: /data/gpu/x on gpu01"),
        ] {
            assert_eq!(last(&output), [], "{output}");
        }
    }

    #[test]
    fn a_line_that_was_only_printed_shows_no_death() {
        let shows_death = |output: &str| LastWords::read(output, &Matcher::for_tail()).show_death;
        assert!(shows_death(&traceback(NO_GPU)));
        assert!(!shows_death(&format!("{NO_GPU}\nusing the CPU")));
    }

    #[test]
    fn unknown_words_about_the_gpu_are_the_weakest_symptom() {
        assert_eq!(last("this needs a GPU!"), [Symptom::AboutGpu]);
    }
}
