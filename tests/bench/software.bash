# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# `check` on a real torch and a real TensorFlow, in a job, against importing each to ask.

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
    for _ in {1..20}; do clock check gpu-preflight check -- "$python" -c "$question"; done
    /usr/bin/time --quiet --format "memory %M" gpu-preflight check -- "$python" -c "$question" 2>&1 >/dev/null || true
  done'

for trial in "torch-cuda12 import torch; torch.cuda.is_available()" \
  "tensorflow import tensorflow; tensorflow.config.list_physical_devices()"; do
  name=${trial%% *}
  samples=$("$here/../cluster/cluster" "$stage" as-user researcher srun --quiet --gres=gpu:1 --error=/dev/null bash -c "$job" job \
    "${GPU_PREFLIGHT_CACHE:-/var/cache/gpu-preflight-tests}/real/$name/bin/python" "${trial#* }")
  check=$(median check) import=$(median import)
  judge "check of $name" "$check / 1000" ms 15 "median of 100"
  judge "check of $name / importing it" "100 * $check / $import" % 0.5 "the import's median of 5: $import us"
  judge "check of $name, peak memory" "$(median memory) * 1024 / 1000000" MB 20 "median of 5"
done
