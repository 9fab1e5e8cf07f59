# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# The hook of a healthy MPI task, and the hook in srun. The targets are in milliseconds and so need an idle machine:
# the fastest run and /bin/true's time show whether it was one.

samples=$("$here/../cluster/cluster" "$stage" --site "$here/mpi" as-user researcher salloc --quiet -n1 time-launches)
baseline=$(median true-true)

in_milliseconds() {
  local middle fastest
  middle=$(median "$2")
  fastest=$(awk -v label="$2" '$1 == label && (!least || $2 < least) { least = $2 } END { print least }' <<<"$samples")
  judge "$1" "$middle / 1000" ms 5 "median of 40; fastest $fastest us; /bin/true $baseline us"
}

for program in hello-openmpi hello-mpich hello.py serial.py; do
  in_milliseconds "a task's whole check, $program" "$program-check"
done
for program in true hello-openmpi hello-mpich hello.py serial.py; do
  in_milliseconds "srun's delay, $program" "$program-srun"
done
