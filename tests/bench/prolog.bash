# shellcheck shell=bash disable=SC2034,SC2154,SC2016 # `run` sets and reads the variables, and the cluster expands its own.
# The prolog, `node` and `check` for eight GPUs on the real NVML, in turns with a bare program that takes the same
# readings and with the tools that ask the same questions. The peers get no network.

peers=${GPU_PREFLIGHT_CACHE:-/var/cache/gpu-preflight-tests}/peers
"$here/../cluster/need" python3-venv
for wanted in "gpucm==0.0.2 opentelemetry-api==1.34.1 opentelemetry-sdk==1.34.1" env-doctor==0.3.5; do
  venv=$peers/${wanted%%=*}
  [[ ! -e $venv/done ]] || continue
  echo "Installing with pip, in $venv: $wanted" >&2
  /usr/bin/python3 -m venv "$venv" && xargs "$venv/bin/pip" install --quiet <<<"$wanted" && touch "$venv/done"
done

judge_prolog() {
  local prolog bare start
  prolog=$(median prolog) bare=$(median bare) start=$(median start)
  judge "(the prolog - one start) / bare NVML, $1" "($prolog - $start) / $bare" times 1.2 "medians of 99: $prolog us, $start us and $bare us"
}

# With one GPU, nothing is gained by reading the cards side by side.
samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" --site "$here/one-gpu" bash -ec '
  for _ in {1..99}; do as-user researcher srun --quiet --gres=gpu:1 true >/dev/null; done
  cat /lab/log/gpu01/stopwatch')
judge_prolog "1 GPU"

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" bash -ec '
  for _ in {1..9}; do
    for _ in {1..11}; do as-user researcher srun --quiet --gres=gpu:8 true >/dev/null; done
    on gpu01 unshare --net time-peers "$1"
  done
  cat /lab/log/gpu01/stopwatch' rounds "$peers")
judge_prolog "8 GPUs"
node=$(median node) check=$(median check)
state "nvidia-smi -q / node" "$(median smi) / $node" times "medians of 9: $(median smi) us and $node us"
state "gpucm's check-nvidia-smi / node" "$(median gpucm) / $node" times "median of 9: $(median gpucm) us"
state "env-doctor check / check" "$(median doctor) / $check" times "medians of 9: $(median doctor) us and $check us"
