# What a stranger does: runs the README's example from a new crate outside the checkout.

# try_readme FOLDER DEPENDENCY [MORE-MANIFEST]: makes such a crate in FOLDER, and runs it.
try_readme() {
  mkdir -p "$1/src"
  sed -n '/^```rust/,/^```/{/^```/!p;/^```$/q}' README.md >"$1/src/main.rs"
  printf '[package]\nname = "stranger"\nedition = "2024"\n[dependencies]\noffload-runtime = %s\n%s\n' \
    "$2" "${3:-}" >"$1/Cargo.toml"
  (cd "$1" && cargo run --quiet --target-dir "$1/../target")
}

check_installs() {
  local folder crate patches=[patch.crates-io] version
  new_folder folder stranger
  try_readme "$folder/from-git" "{ git = \"file://$PWD\" }"

  cargo package --quiet --no-verify --allow-dirty --target-dir "$folder" \
    -p offload-macros -p offload-sink -p offload-runtime -p cargo-offload
  version=$(cargo pkgid -p offload-runtime | sed 's/.*[#@]//')
  for crate in offload-macros offload-sink offload-runtime cargo-offload; do
    tar -xzf "$folder/package/$crate-$version.crate" -C "$folder"
    [[ -s $folder/$crate-$version/LICENSE-MIT ]] || fail "$crate is packaged without its licence"
    [[ $crate == cargo-offload ]] || patches+=$'\n'"$crate = { path = \"../$crate-$version\" }"
  done
  try_readme "$folder/from-packages" "\"$version\"" "$patches"

  # In the debug profile, so that it shares the workspace's build.
  cargo install --quiet --debug --locked --path cargo-offload --root "$folder/installed"
  (cd "$folder/from-packages" &&
    PATH=$folder/installed/bin:$PATH CARGO_TARGET_DIR=$folder/target cargo offload info)
}
