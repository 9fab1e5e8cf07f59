# shellcheck shell=bash disable=SC2034,SC2154 # `run` sets and reads the variables.
# What a step's end costs, in starts, and `explain --log` against grep.

samples=$("$here/../cluster/cluster" "$stage" --site "$here/task" time-ends)
start=$(median true)
for ending in srun batch-1K batch-10G; do
  judge "a successful end: $ending" "$(median "$ending-0") / $start" starts 1 "median of 21: $(median "$ending-0") us; a start $start us"
  judge "a failed end: $ending" "$(median "$ending-1") / $start" starts 10 "median of 21: $(median "$ending-1") us"
done

folder=$(mktemp --directory --tmpdir=/var/tmp)
table=$here/../../crates/core/src/failure/lines.tsv
grep -v '^#' "$table" | cut -f4 >"$folder/strings"
awk 'BEGIN {
  for (i = 0; size < 1000000000; i++) {
    line = sprintf("2026-03-01 10:%02d:%02d INFO [rank%d] Epoch %d: step %d/5000, loss=%.4f, lr=%.2e, CUDA memory %d MiB", i % 60, i % 59, i % 8, i / 5000, i % 5000, rand(), rand() / 1000, rand() * 80000)
    print line
    size += length(line) + 1
  }
  print "RuntimeError: CUDA error: invalid device ordinal"
}' >"$folder/log"
samples=$(for _ in 1 2 3; do
  /usr/bin/time --quiet --format='seconds %e\nkilobytes %M' "$stage/usr/bin/gpu-preflight" explain --log "$folder/log" 2>&1 >"$folder/named" || true
  LC_ALL=C /usr/bin/time --format='grep %e' grep -F -f "$folder/strings" "$folder/log" 2>&1 >"$folder/found"
done)
grep -q gpu-ordinal "$folder/named" || { echo "explain --log missed the last line" >&2 && missed=1; }
rm -r "$folder"
judge "explain --log on 1 GB / grep -F -f" "$(median seconds) / $(median grep)" times 3 "medians of 3: $(median seconds) s and $(median grep) s"
judge "its peak memory" "$(median kilobytes) * 1024 / 1000000" MB 20 "median of 3"
