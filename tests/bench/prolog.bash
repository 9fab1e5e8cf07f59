# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# What the prolog's hook takes for a job with all eight GPUs of the NVML double.

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" bash -ec '
  for _ in {1..40}; do as-user researcher srun --quiet --gres=gpu:8 true >/dev/null; done
  cat /lab/log/gpu01/stopwatch')
judge "the prolog, beyond an empty hook" "$(median prolog) / 1000" ms 10 "median of 40 jobs"
