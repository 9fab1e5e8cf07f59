# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# `check` on a real torch and a real TensorFlow, in a job, against importing each. `check` also asks NVML, which
# takes as long for any program, so what is judged is its time beyond that for /bin/true.

"$here/../real/fetch" torch-cuda12 tensorflow
# shellcheck disable=SC2016 # The job expands it.
job='
  python=$1 question=$2
  export PYTHONPYCACHEPREFIX=/tmp/bytecode
  clock() { local start=${EPOCHREALTIME/./}; "${@:2}" >/dev/null 2>&1; echo "$1 $((${EPOCHREALTIME/./} - start))"; }
  gpu-preflight check -- "$python" -c "$question" | grep -q "built for CUDA" || exit
  "$python" -c "$question" >/dev/null 2>&1 || exit
  for _ in {1..5}; do
    clock import "$python" -c "$question"
    for _ in {1..20}; do
      clock check gpu-preflight check -- "$python" -c "$question"
      clock plain gpu-preflight check -- /bin/true
    done
  done'

for trial in "torch-cuda12 import torch" "tensorflow import tensorflow"; do
  name=${trial%% *}
  samples=$("$here/../cluster/cluster" "$stage" as-user researcher srun --quiet --gres=gpu:1 --error=/dev/null bash -c "$job" job \
    "${GPU_PREFLIGHT_CACHE:-/var/cache/gpu-preflight-tests}/real/$name/bin/python" "${trial#* }")
  check=$(median check) plain=$(median plain) import=$(median import)
  judge "check of $name, beyond that of true" "($check - $plain) / 1000" ms 15 "medians of 100: $check us and $plain us"
  state "importing it / the whole check" "$import / $check" times "the import's median of 5: $import us"
done
