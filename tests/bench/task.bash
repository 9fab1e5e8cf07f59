# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# The hook of a healthy task, against running /bin/true from the same place.

samples=$(for what in hook memory; do "$here/../cluster/cluster" "$stage" --site "$here/task" time-steps "$what"; done)
check=$(median check) baseline=$(median true) large=$(median large-check)
judge "a healthy task's check, 8 GPUs / /bin/true" "$check / $baseline" times 2 "medians of 150: $check us and $baseline us"
judge "with 10 times the input / with the usual" "$large / $check" times 2 "median of 150: $large us"
judge "the checker's peak memory" "$(median checker) * 1024 / 1000000" MB 5 "median of 9"
