//! The end of an output, taken apart into known lines, Python's last exception, and the rest.

use super::{
    complaint::{falls_back, is_about_gpu, is_failing},
    lines::{Hit, Matcher, Weight},
    symptom::Symptom,
};

pub const TRACEBACK: &str = "Traceback (most recent call last)";
/// Python prints these between the tracebacks of one failure.
pub const CHAINS: [&str; 2] = [
    "During handling of the above exception",
    "The above exception was the direct cause",
];
const EXCEPTION_ENDINGS: [&str; 3] = ["Error", "Exception", "Interrupt"];

/// As the table's sources. Each ends all the ranks once it has reported one's death.
const LAUNCHERS: [&str; 5] = ["DeepSpeed", "hydra", "MPICH", "Open MPI", "torchrun"];

/// As the table's sources. Each repeats the command of a child that has failed.
const CALLERS: [&str; 3] = ["ASE", "ORCA", "Python"];

/// In the path of the code through which ranks talk to each other.
const EXCHANGES: [&str; 3] = ["/torch/distributed/", "/jax/_src/distributed.py", "mpi4py/"];

/// How many lines may follow one that still counts among the last words. A backtrace, or an MPI's
/// account of its abort, is long.
const AFTER_DEATH: usize = 300;
const AFTER_ERROR: usize = 100;
/// What a script prints as it tidies up after its program.
const AFTERMATH: usize = 3;
/// What a program prints as it gives up for want of the ranks that it tried to start.
const AFTER_CHILD: usize = 6;

const RULE: &str = "--------------------";
/// How far a known line may be from the rules of its box.
const ABOVE_IN_BOX: usize = 8;
const BELOW_IN_BOX: usize = 40;

pub struct Line<'a> {
    start: usize,
    text: &'a str,
}

pub struct Output<'a> {
    pub hits: Vec<Hit>,
    /// Without those that only follow from a failure, and without ours.
    lines: Vec<Line<'a>>,
    /// The first and the last line of Python's last exception.
    pub exception: Option<(usize, usize)>,
    /// Several tasks wrote it.
    is_mixed: bool,
}

impl<'a> Output<'a> {
    pub fn new(tail: &'a str, matcher: &Matcher, is_mixed: bool) -> Self {
        let mut output = Self {
            hits: matcher.hits(tail.as_bytes()),
            lines: Vec::new(),
            exception: None,
            is_mixed,
        };
        output
            .hits
            .retain(|hit| !is_trace(&tail.as_bytes()[hit.place.clone()]));
        let is_echo = |line: &Line| {
            output
                .hit_in(line)
                .is_some_and(|hit| matches!(hit.symptom, Symptom::Echo | Symptom::Harmless))
        };
        let mut lines = lines_of(tail);
        lines.retain(|line| !is_echo(line) && !is_ours(line.text) && !is_timing(line.text));
        (output.exception, output.lines) = (last_exception(&lines), lines);
        if let Some((first, last)) = output.exception
            && (is_mixed || output.has_launcher_failed(output.lines[last].start))
            && output.lines[first..last].iter().any(is_frame_of_exchange)
        {
            output.exception = Some((output.first_of_adjacent_tracebacks(first), last));
        }
        output
    }

    /// When one rank dies, those that were talking to it follow at once, with exceptions of any kind.
    fn first_of_adjacent_tracebacks(&self, first: usize) -> usize {
        let is_of_traceback = |line: &Line| {
            let mut headings = CHAINS.iter().chain([&TRACEBACK]);
            is_indented(line.text)
                || is_exception(line.text)
                || headings.any(|heading| line.text.contains(heading))
                || self
                    .hit_in(line)
                    .is_some_and(|it| it.weight >= Weight::Error)
        };
        let adjacent = (0..first)
            .rev()
            .take_while(|at| is_of_traceback(&self.lines[*at]));
        let starts = adjacent.filter(|at| self.lines[*at].text.contains(TRACEBACK));
        starts.last().unwrap_or(first)
    }

    fn hit_in(&self, line: &Line) -> Option<&Hit> {
        let at = self.hits.partition_point(|hit| hit.place.end <= line.start);
        self.hits
            .get(at)
            .filter(|hit| hit.place.start < line.start + line.text.len())
    }

    fn lines_after(&self, hit: &Hit) -> &[Line<'a>] {
        &self.lines[self
            .lines
            .partition_point(|line| line.start < hit.place.end)..]
    }

    /// Open MPI and GROMACS put a rule above and below a fatal message.
    fn lines_after_box(&self, hit: &Hit) -> &[Line<'a>] {
        let is_rule = |line: &Line| without_rank(line.text).starts_with(RULE);
        let after = self.lines_after(hit);
        let before = self.lines[..self.lines.len() - after.len()].iter().rev();
        let is_boxed =
            ["GROMACS", "Open MPI"].contains(&hit.source) && before.take(ABOVE_IN_BOX).any(is_rule);
        match after.iter().take(BELOW_IN_BOX).position(is_rule) {
            Some(bottom) if is_boxed => &after[bottom + 1..],
            _ => after,
        }
    }

    /// Those that neither go on with the message, by their box or indentation, nor are a known error.
    pub fn other_lines_after(&self, hit: &Hit) -> usize {
        let is_other = |line: &&Line| {
            !is_indented(line.text) && !self.hit_in(line).is_some_and(|hit| hit.symptom.has_cause())
        };
        self.lines_after_box(hit)
            .iter()
            .filter(is_other)
            .take(AFTER_DEATH + 1)
            .count()
    }

    /// A program that passes an error up through its layers adds a line of its own in each.
    fn only_complains_after(&self, hit: &Hit) -> bool {
        let goes_on_failing = |line: &Line| is_indented(line.text) || is_failing(line.text);
        let after = self.lines_after(hit);
        after.len() <= AFTER_ERROR && after.iter().all(goes_on_failing)
    }

    fn line_before(&self, hit: &Hit) -> Option<&Line<'a>> {
        let mut lines = self.lines.iter();
        lines.rfind(|line| line.start + line.text.len() <= hit.place.start)
    }

    /// torch's exception for NCCL goes on for some lines, and ends in the reason.
    fn is_nccls_reason(&self, hit: &Hit) -> bool {
        let before = self.line_before(hit);
        before.is_some_and(|line| without_rank(line.text) == "Last error:")
    }

    /// Whether srun's or the shell's report of a death is next to it, on either side, and little
    /// follows.
    fn is_beside_a_death(&self, hit: &Hit) -> bool {
        let after = self.lines_after(hit);
        let before = self.line_before(hit);
        let between = before.map_or(0, |line| line.start)
            ..after.first().map_or(usize::MAX, |line| line.start);
        let is_report = |other: &Hit| {
            other.symptom == Symptom::Echo
                && ["Slurm", "shell"].contains(&other.source)
                && between.contains(&other.place.start)
        };
        after.len() <= AFTERMATH && self.hits.iter().any(is_report)
    }

    /// Whether one of the `LAUNCHERS` has given its account of a failure since `start`.
    pub fn has_launcher_failed(&self, start: usize) -> bool {
        let mut later = self.hits.iter().filter(|hit| hit.place.start > start);
        later.any(|hit| hit.symptom == Symptom::Echo && LAUNCHERS.contains(&hit.source))
    }

    /// Whether the shell has reported since `start` that its command aborted. A program does that for
    /// an error that it has just printed, but not for one of Python's exceptions.
    pub fn has_aborted(&self, start: usize) -> bool {
        let mut later = self.hits.iter().filter(|hit| hit.place.start >= start);
        self.exception.is_none()
            && later.any(|hit| (hit.symptom, hit.source) == (Symptom::Echo, "shell"))
    }

    /// Where a launcher has given up just before an exception that names no cause, and that was raised
    /// on purpose. A program that drives another does so when it misses the results.
    pub fn start_of_childs_failure(&self) -> Option<usize> {
        let (first, _) = self.exception?;
        let start = self.lines[first].start;
        let hit = self.hits.iter().rfind(|hit| hit.symptom.has_cause())?;
        let is_launchers = hit.source == "Slurm" || LAUNCHERS.contains(&hit.source);
        if hit.place.start >= start || hit.weight != Weight::Fatal || !is_launchers {
            return None;
        }
        let after = self.lines_after_box(hit);
        let between = &after[..after.partition_point(|line| line.start < start)];
        let gives_up =
            between.len() <= AFTER_CHILD && between.last().is_none_or(|line| is_failing(line.text));
        (gives_up && self.is_raised_on_purpose()).then_some(hit.place.start)
    }

    /// Whether the last exception comes from a `raise`.
    pub fn is_raised_on_purpose(&self) -> bool {
        let (first, last) = self.exception.unwrap_or_default();
        let last_frame = self.lines[first..last].iter().rev();
        last_frame
            .take_while(|line| !line.text.contains("File \""))
            .any(|line| line.text.contains(" raise "))
    }

    /// A caller's closing report of an `mpirun` that failed, where that has given no account itself.
    pub fn silent_mpirun(&self) -> Option<Hit> {
        let hit = self.hits.last()?;
        let is_of_mpirun = hit.line.contains("mpirun") || hit.line.contains("mpiexec");
        let is_report = hit.symptom == Symptom::Echo && CALLERS.contains(&hit.source);
        // Open MPI's refusals all have status 1.
        let status = ["exit status", "error code"].map(|it| hit.line.word_after(it));
        if status
            .iter()
            .flatten()
            .any(|it| !it.is_any_of(&["1", "1."]))
        {
            return None;
        }
        let after = self.lines_after(hit);
        let is_last = after.len() <= AFTER_CHILD && !after.iter().any(|it| is_exception(it.text));
        (is_of_mpirun && is_report && is_last && !self.has_launcher_failed(0)).then(|| Hit {
            symptom: Symptom::SilentMpirun,
            ..hit.clone()
        })
    }

    /// The last line of the last exception, if little follows it.
    pub fn closing_exception(&self) -> Option<&Line<'a>> {
        let (_, last) = self.exception?;
        (self.lines.len() - last <= AFTERMATH + 1).then(|| &self.lines[last])
    }

    /// A program that logs an exception and goes on has a line of its logger before the traceback.
    pub fn has_uncaught_exception(&self) -> bool {
        let Some((first, _)) = self.exception else {
            return false;
        };
        let is_logged = |line: &Line| {
            ["ERROR", "WARNING"]
                .iter()
                .any(|level| line.text.contains(level))
        };
        self.lines[first].text.contains(TRACEBACK)
            && !self.lines[..first].last().is_some_and(is_logged)
    }

    /// Whether an exception that is neither known nor torch's network's comes before `symptom`.
    pub fn has_own_exception_before(&self, symptom: Symptom) -> bool {
        let Some(first) = self.hits.iter().find(|hit| hit.symptom == symptom) else {
            return false;
        };
        let is_own = |line: &Line| {
            is_exception(line.text)
                && !line.text.contains("torch.distributed")
                && self
                    .hit_in(line)
                    .is_none_or(|hit| hit.symptom == Symptom::Own)
        };
        let mut before = self
            .lines
            .iter()
            .take_while(|line| line.start < first.place.start);
        before.any(is_own)
    }

    pub fn start_of_last_failure(&self) -> usize {
        let start = self
            .exception
            .map_or(0, |(first, _)| self.lines[first].start);
        // An MPI's account of its abort may well mention a missing file. So does a script that
        // goes on to copy the results of a program that has died.
        let is_fatal = |hit: &Hit| {
            hit.symptom.has_cause() && hit.weight == Weight::Fatal && hit.place.start >= start
        };
        let has_died = self.hits.iter().any(is_fatal)
            || (self.has_uncaught_exception() && self.closing_exception().is_some());
        let own_line = self
            .hits
            .iter()
            .rfind(|hit| hit.symptom == Symptom::Own && !has_died);
        own_line.map_or(start, |own| own.place.start.max(start))
    }

    pub fn may_have_died_of(&self, hit: &Hit) -> bool {
        let is_in_exception = self.exception.is_some_and(|(first, last)| {
            (self.lines[first].start..self.lines[last].start + self.lines[last].text.len())
                .contains(&hit.place.start)
        });
        // srun and the shell report any failure. A launcher's account of one has many lines that no row knows.
        let is_launchers = |other: &Hit| {
            other.symptom == Symptom::Echo
                && !["Slurm", "shell", "torch", "torchrun", "GNU time"].contains(&other.source)
                && other.place.start > hit.place.start
        };
        match hit.weight {
            Weight::Fatal => self.lines_after(hit).len() <= AFTER_DEATH,
            _ if is_in_exception || self.is_nccls_reason(hit) => {
                self.lines_after(hit).len() <= AFTER_ERROR
            }
            Weight::Notice => false,
            _ if falls_back(hit.line.for_lookup()) => false,
            Weight::Error
                if self.is_mixed || self.hits.iter().rev().take(AFTER_ERROR).any(is_launchers) =>
            {
                self.lines_after(hit).len() <= AFTER_ERROR
            }
            Weight::Error if self.only_complains_after(hit) || self.is_beside_a_death(hit) => true,
            Weight::Error | Weight::Warning => {
                self.lines_after(hit).len() <= AFTER_ERROR && self.other_lines_after(hit) == 0
            }
        }
    }

    /// Code that fails on an answer which it did not check may name no error that we know.
    pub fn complaint(&self, start: usize) -> Option<Hit> {
        let line = self.closing_exception().or(self.lines.last())?;
        let complains = line.start >= start
            && self.hit_in(line).is_none()
            && !is_trace(line.text.as_bytes())
            && is_about_gpu(line.text);
        complains.then(|| Hit {
            place: line.start..line.start + line.text.len(),
            weight: Weight::Warning,
            ..Hit::of(Symptom::AboutGpu)
        })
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

/// Under `set -x` a shell prints each command, which may be a search for an error's words.
fn is_trace(line: &[u8]) -> bool {
    line.starts_with(b"+ ") || line.starts_with(b"++ ")
}

/// What the shell's `time` prints.
fn is_timing(line: &str) -> bool {
    ["real\t", "user\t", "sys\t"]
        .iter()
        .any(|start| line.starts_with(start))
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

fn is_frame_of_exchange(line: &Line) -> bool {
    line.text.contains("File \"") && EXCHANGES.iter().any(|it| line.text.contains(it))
}

fn is_indented(line: &str) -> bool {
    without_rank(line).starts_with([' ', '\t'])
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
