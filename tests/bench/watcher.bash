# shellcheck shell=bash disable=SC2034,SC2154,SC2016 # `run` sets and reads the variables, and the jobs expand theirs.
# What the watcher costs beside a real torch with eight workers, and how soon it speaks.

"$here/../real/fetch" torch-cuda12
job='
  "$1" -c "import os, time, torch; open(\"loaded\", \"w\"); any(os.fork() == 0 for _ in range(8)); time.sleep(45)" &
  until [[ -e loaded ]]; do sleep 0.1; done
  sleep 8
  watcher=$(pgrep --uid "$UID" --exact gpu-preflight)
  busy() { awk "{ sum += \$1 } END { printf \"%.0f\", sum }" /proc/$watcher/task/*/schedstat; }
  before=$(busy); sleep 30
  echo "busy $(($(busy) - before))"
  awk "/VmHWM/ { print \"memory\", \$2 }" /proc/$watcher/status
  lookalike torch /tmp/other 2.4.0 12.1 sm_80; wait; sleep 3
  CUDA_VISIBLE_DEVICES=7 /tmp/other/bin/python -c "
import time, torch
start = time.time()
while \"mask-mismatch\" not in open(\"told\").read() and time.time() < start + 60: time.sleep(0.02)
print(\"delay\", time.time() - start)"'
samples=$("$here/../cluster/cluster" "$stage" as-user researcher srun --quiet --gres=gpu:1 --error=told bash -ec "$job" job \
  "${GPU_PREFLIGHT_CACHE:-/var/cache/gpu-preflight-tests}/real/torch-cuda12/bin/python")
judge "the watcher's share of a core" "$(median busy) / 30e9 * 100" % 0.1 "over 30 s, 11 processes"
judge "the inspector's peak memory" "$(median memory) * 1024 / 1000000" MB 10 "after checking torch"
judge "from an import to its finding" "$(median delay)" s 5 "a minute into the step"
