# What the rigs share. A rig's servers listen on loopback, and end with the shell that set it up.

RIGS=${TMPDIR:-/tmp}/offload-rigs

fail() { echo "ci: $*" >&2; exit 1; }

installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]]; }

# need PACKAGE...: installs those Debian packages.
need() {
  installed "$@" && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# need_servers PACKAGE...: the same, for packages that would start a server on every address.
need_servers() (
  installed "$@" && return
  local policy=/usr/sbin/policy-rc.d verdict=0
  if [[ ! -e $policy ]]; then
    trap "rm $policy" EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
  fi
  $policy "$1" start 2>/dev/null || verdict=$?
  ((verdict == 101)) || fail "$policy would let $* start; install them yourself"
  need "$@"
)

# need_component NAME SUBCOMMAND: installs the part of Rust that provides `cargo SUBCOMMAND`.
need_component() { cargo "$2" --version >/dev/null 2>&1 || rustup component add "$1"; }

# at_exit COMMAND: runs it when this shell ends, latest first.
at_exit() {
  AT_EXIT="$1; ${AT_EXIT:-}"
  trap "set +e; $AT_EXIT" EXIT
}

# new_folder VARIABLE NAME: makes a folder that is removed when this shell ends.
new_folder() {
  mkdir -p "$RIGS"
  printf -v "$1" %s "$(mktemp -d "$RIGS/$2.XXXX")"
  at_exit "rm -rf ${!1@Q}"
}

# serve LOG COMMAND...: runs it in the background, as $!, until this shell ends.
serve() {
  "${@:2}" >"$1" 2>&1 &
  at_exit "kill $!; wait $!"
}

# await LOG COMMAND...: waits until it succeeds, or else shows the log and fails.
await() {
  for _ in {1..200}; do
    "${@:2}" >/dev/null 2>&1 && return
    sleep 0.1
  done
  cat "$1" >&2
  fail "gave up waiting for: ${*:2}"
}
