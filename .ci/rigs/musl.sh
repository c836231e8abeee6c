# musl_rig: makes `cargo build --target x86_64-unknown-linux-musl` work.
musl_rig() {
  local target=x86_64-unknown-linux-musl
  local parts=$RIGS/cross/lib/rustlib/$target/lib/self-contained
  if [[ ! -f $parts/libunwind.a ]]; then
    rustup target add $target && return
    need musl-dev libunwind-14-dev
    build_std $target
    mkdir -p "$parts"
    cp /usr/lib/x86_64-linux-musl/{*.o,libc.a} "$(dirname "$(cc -print-libgcc-file-name)")"/crt{begin,end}*.o "$parts"
    # Debian builds it for glibc, and this function, which reports its fatal errors, is not in musl.
    objcopy --redefine-sym __fprintf_chk=abort /usr/lib/llvm-14/lib/libunwind.a "$parts/libunwind.a"
  fi
  export CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS=--sysroot=$RIGS/cross
}
