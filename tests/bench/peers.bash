# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# `node` and `check` against the Python tools that ask the same questions, on the same doubles and with no network.

peers=${GPU_PREFLIGHT_CACHE:-/var/cache/gpu-preflight-tests}/peers
"$here/../cluster/need" python3-venv
for wanted in "gpucm==0.0.2 opentelemetry-api==1.34.1 opentelemetry-sdk==1.34.1" env-doctor==0.3.5; do
  venv=$peers/${wanted%%=*}
  [[ ! -e $venv/done ]] || continue
  echo "Installing with pip, in $venv: $wanted" >&2
  /usr/bin/python3 -m venv "$venv" && xargs "$venv/bin/pip" install --quiet <<<"$wanted" && touch "$venv/done"
done

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" on gpu01 unshare --net time-peers "$peers")
judge "node / gpucm's check-nvidia-smi" "100 * $(median node) / $(median gpucm)" % 1 "medians of 9: $(median node) us and $(median gpucm) us"
judge "check / env-doctor check" "100 * $(median check) / $(median doctor)" % 1 "medians of 9: $(median check) us and $(median doctor) us"
