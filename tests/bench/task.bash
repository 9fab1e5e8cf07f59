# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# The hook of a healthy task, against running /bin/true from the same place.

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" \
  as-user researcher salloc --quiet --gres=gpu:8 bash -ec 'for _ in {1..200}; do srun --gres=gpu:2 true; done')
check=$(median check) baseline=$(median true)
judge "a healthy task's check, 8 GPUs / /bin/true" "$check / $baseline" times 3 "medians of 200: $check us and $baseline us"
