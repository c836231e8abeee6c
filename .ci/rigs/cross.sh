# cross_rig ARCH...: makes `cargo build --target ARCH-unknown-linux-gnu` work, and runs the result
# under qemu-user. ARCH is aarch64, s390x or i686.
cross_rig() {
  local arch target prefix
  local -A debian=([aarch64]=arm64 [s390x]=s390x [i686]=i386)
  for arch; do
    need qemu-user "gcc-$arch-linux-gnu" "libc6-dev-${debian[$arch]}-cross"
    target=$arch-unknown-linux-gnu prefix=CARGO_TARGET_${arch^^}_UNKNOWN_LINUX_GNU
    export "${prefix}_LINKER=$arch-linux-gnu-gcc"
    export "${prefix}_RUNNER=qemu-${arch/i686/i386} -L /usr/$arch-linux-gnu"
    if [[ ! -f $RIGS/cross/lib/rustlib/$target/lib/libpanic_abort.rlib ]]; then
      rustup target add "$target" && continue
      build_std "$target"
    fi
    export "${prefix}_RUSTFLAGS=--sysroot=$RIGS/cross"
  done
}

# build_std TARGET: builds the standard library from conda-forge's copy of its source, for machines
# where rustup cannot download.
build_std() (
  local source=$RIGS/rust-src/lib/rustlib/src/rust/library lib=$RIGS/cross/lib/rustlib/$1/lib
  [[ -d $source ]] || micromamba create -q -y -p "$RIGS/rust-src" -c conda-forge --no-deps \
    "rust-src=$(rustc -V | cut -d' ' -f2)"
  mkdir -p "$RIGS/cross/empty/src" "$lib"
  cd "$RIGS/cross/empty"
  touch src/lib.rs
  printf '[package]\nname = "empty"\nedition = "2021"\n[workspace]\n' >Cargo.toml
  export RUSTC_BOOTSTRAP=1
  __CARGO_TESTS_ONLY_SRC_ROOT=$source RUSTFLAGS=-Cembed-bitcode=yes \
    cargo build -q --release --target-dir target -Zbuild-std=std,panic_abort,test --target "$1"
  cp "target/$1/release/deps/"*.{rlib,rmeta} "$lib"
  # Cargo builds this crate for unwinding like the rest, and rustc refuses that copy.
  rm "$lib"/libpanic_abort-*
  rustc -O --edition 2024 --crate-type rlib --crate-name panic_abort -Cpanic=abort \
    -Zforce-unstable-if-unmarked --sysroot "$RIGS/cross" --target "$1" --out-dir "$lib" \
    "$source/panic_abort/src/lib.rs"
)

# conformance_card ARCH: prints the path of the conformance suite, built for that CPU. The first call
# builds for all three, which keeps both cores busy.
conformance_card() {
  cross_rig aarch64 s390x i686 >&2
  cargo test --no-run -p offload-tests --test conformance --message-format=json-render-diagnostics \
    --target={aarch64,s390x,i686}-unknown-linux-gnu |
    grep -oP "\"executable\":\"\K[^\"]*/$1-unknown-linux-gnu/[^\"]*/deps/[^\"]*"
}
