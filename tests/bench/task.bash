# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# A healthy step's cost in starts, where a start is a fork and exec of /bin/true from a task's hook.

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" time-steps)
start=$(median true)
judge "a whole healthy step, beyond no plugin" "$(median narrow-added) / $start" starts 2 \
  "median of 1500 pairs: $(median narrow-added) us on $(median narrow-without) us; a start $start us"
empty=$(median empty-check)
judge "each further task" "($(median check) - $empty) / $start" starts 0.25 "medians of 210: $(median check) us, and $empty us with no plugin"
state "the same with 10 times the input" "($(median large-check) - $empty) / $start" starts "median of 210: $(median large-check) us"
judge "to the last exec of 128 tasks / with no plugin" "1 + $(median wide-added) / $(median wide-without)" times 1.1 \
  "median of 120 pairs: $(median wide-added) us on $(median wide-without) us"

# shellcheck disable=SC2016 # The cluster expands it.
samples=$("$here/../cluster/cluster" "$stage" --site "$here/file-server" bash -ec '
  for tasks in 1 32; do
    : >/lab/fs/ours
    as-user researcher srun --quiet --gres=gpu:1 --mpi=pmi2 -n$tasks /shared/env/bin/python -c "import torch"
    echo "calls-$tasks $(wc -l </lab/fs/ours)"
  done')
judge "file-system calls of 32 torch tasks / of one" "$(median calls-32) / $(median calls-1)" times 2 "$(median calls-32) and $(median calls-1)"
