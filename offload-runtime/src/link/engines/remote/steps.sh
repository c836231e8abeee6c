# The far side's half of the dialogue, for any POSIX shell, which reads it from its standard input.
#
# A shell reads ahead, so the source sends nothing while a step runs, unless that step has asked for
# it. A step that fails ends the shell, which therefore never takes an upload's bytes for commands.
# Steps run in subshells, to leave the sink's variables, folder and umask as the login set them.

offload_end_answer() { printf '\n--%s--\n' offload; }

# Answers: whatever the start-up files printed; the kernel's CPU; the loaders; the CPU's flags; the
# loader's path; and the whole environment, if the transport has passed the source's on.
offload_probe() (
  if [ -t 0 ]; then echo 'the input is a terminal' >&2; exit 1; fi
  offload_end_answer
  system=$(uname -s) || exit
  if [ "$system" != Linux ]; then echo "it runs $system, and a sink needs Linux" >&2; exit 1; fi
  uname -m
  offload_end_answer
  for loader in /lib/ld-*.so.* /lib64/ld-*.so.*; do [ ! -e "$loader" ] || echo "$loader"; done
  offload_end_answer
  sed -n -e '/^flags/{p;q;}' -e '/^[Ff]eatures/{p;q;}' -e '/^isa/{p;q;}' /proc/cpuinfo 2>/dev/null
  offload_end_answer
  printf %s "${LD_LIBRARY_PATH-}"
  offload_end_answer
  if [ "${OFFLOAD_CANARY-}" ]; then env; fi
)

# For root, busybox's `test -w` is true even on a read-only file system, so this also tries.
offload_home_is_writable() {
  set -- "${HOME-}/.cache/offload"
  [ -w "${HOME-}" ] && if [ -d "$1" ]; then touch -c "$1"; else mkdir -p "$1"; fi 2>/dev/null
}

# offload_open PARENT: answers with the cache's path. Others may be able to write to a PARENT.
offload_open() (
  umask 077
  parent=${1:-${OFFLOAD_CACHE-}}
  case $parent in '~' | '~/'*) parent=$HOME${parent#?} ;; esac
  if [ -z "$parent" ] && { [ "${XDG_CACHE_HOME-}" ] || offload_home_is_writable; }; then
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/offload
  else
    cache=${parent:-${TMPDIR:-/tmp}}/offload-$(id -u) || exit
    shared=yes
  fi
  case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
  [ -d "$cache" ] || mkdir -p "$cache" || exit
  if [ ! -O "$cache" ] || { [ "${shared-}" ] && [ -L "$cache" ]; }; then
    printf '%s is not a folder of this user\n' "$cache" >&2
    exit 1
  fi
  chmod go= "$cache" 2>/dev/null
  printf %s "$cache"
)

# offload_find PATH SIZE: answers "yes" if the file is there and whole, and marks its entry as used.
offload_find() (
  if [ -f "$1" ] && [ $(($(wc -c <"$1"))) = "$2" ]; then
    touch -c "${1%/*}" 2>/dev/null
    [ ! -f "$1" ] || printf yes
  fi
)

# offload_evict CACHE KIB KEY...: removes the entries, least recently used first, that do not fit in
# KIB. It spares the KEYs, and what another source may be uploading or about to start.
offload_evict() (
  cd "$1" || exit
  room=$2
  shift 2
  for key in $(ls -t | grep -x '[0-9a-f]\{32\}'); do
    size=$(du -sk "$key" | cut -f1)
    room=$((room - ${size:-0}))
    case " $* " in *" $key "*) continue ;; esac
    if [ $room -lt 0 ] && recent=$(find "$key" -mmin -1) && [ -z "$recent" ]; then rm -rf "$key"; fi
  done 2>/dev/null
  exit 0
)

# offload_store PATH SIZE UNIQUE: asks for pieces, each a line with its length and then its bytes,
# until one is empty. `head` may read ahead as well, so each piece waits for an answer.
offload_store() (
  umask 077
  part=$1.$3
  trap 'rm -f "$part"' EXIT
  trap 'exit 1' HUP PIPE TERM
  mkdir -p "${1%/*}" && true >"$part" || exit
  while offload_end_answer; read -r length || exit; [ "$length" != 0 ]; do
    # busybox's `head` does not say why a write failed, and its `cat` does.
    head -c "$length" >>"$part" || { echo | cat >>"$part"; exit 1; }
  done
  if [ $(($(wc -c <"$part"))) != "$2" ]; then echo "only part of $1 was written" >&2; exit 1; fi
  # On NFS, replacing a file would crash the sinks that run it.
  [ "$(offload_find "$1" "$2")" ] || { chmod 700 "$part" && mv -f "$part" "$1"; }
)

# offload_try COMMAND...: answers with what the command prints, and then with its exit code.
offload_try() (
  "$@" </dev/null 2>&1
  code=$?
  offload_end_answer
  printf %s $code
)

# offload_become COMMAND...: gives the streams to the command, after one more line.
offload_become() {
  offload_end_answer
  (read -r line) && exec "$@"
}
