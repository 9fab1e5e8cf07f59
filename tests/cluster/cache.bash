# shellcheck shell=bash
# For the scripts that download things into the tests' cache.

# The Debian archive that this machine already uses.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands its own format.
  local query=(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian')
  [[ -n $("${query[@]}") ]] || apt-get update -qq >&2
  "${query[@]}" | sort -u | head -n 1
}

# cached TREE WHAT COMMAND... prints TREE, after COMMAND has made it if it was missing. TREE.work is COMMAND's to use.
cached() {
  cached_tree=$1
  if [[ ! -e $1.done ]]; then
    mkdir -p "$(dirname "$1")"
    exec 9>"$1.lock"
    flock 9
  fi
  # Asked again, because whoever held the lock may have made it.
  if [[ ! -e $1.done ]]; then
    echo "Downloading $2 into $1; the log is $1.log" >&2
    rm -rf --one-file-system "$1" "$1.work"
    exec 3>&2
    trap '[[ -e $cached_tree.done ]] || tail -n 20 "$cached_tree.log" >&3' EXIT
    "${@:3}" >"$1.log" 2>&1
    touch "$1.done"
  fi
  echo "$1"
}
