# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# A whole healthy step as its user waits for it, with every part, against a cluster without the plugin.

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" time-steps whole)
with=$(median with) without=$(median without)
judge "a whole healthy step, beyond no plugin" "($with - $without) / 1000" ms 5 "medians of 300: $with us and $without us"
