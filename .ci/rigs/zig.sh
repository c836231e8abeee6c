# zig_rig: puts cargo-zigbuild on the PATH, with the Python that holds its Zig.
zig_rig() {
  if [[ ! -x $RIGS/zig/bin/cargo-zigbuild ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
    python3 -m venv "$RIGS/zig"
    "$RIGS/zig/bin/pip" install -q cargo-zigbuild
  fi
  export PATH=$RIGS/zig/bin:$PATH
}
