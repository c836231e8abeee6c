# coi_rig: Intel's COI emulator, from Debian's GCC source, with Intel's headers in $COI_HEADERS.
coi_rig() {
  local folder=$RIGS/coi side
  need g++
  if [[ ! -f $folder/libcoi_device.so.0 ]]; then
    need gcc-12-source xz-utils
    mkdir -p "$folder"
    tar -xJf /usr/src/gcc-12/gcc-12.*.tar.xz -C "$folder" --strip-components=2 --wildcards \
      '*/liboffloadmic/runtime/emulator/*' '*/liboffloadmic/include/coi/*'
    # The only change: today's assembler refuses the old way to name a symbol's default version.
    sed -i '/^__asm__/s/@@COI/@@@COI/' "$folder/runtime/emulator/coi_version_asm.h"
    for side in host device; do
      g++ -O2 -w -shared -fPIC -pthread -I"$folder/include/coi" \
        "$folder/runtime/emulator/coi_$side.cpp" -o "$folder/libcoi_$side.so.0" \
        -Wl,-soname,libcoi_$side.so.0 \
        -Wl,--version-script="$folder/runtime/emulator/coi_version_linker_script.map"
    done
  fi
  # The emulator executes its copy of the image at once, while a child that another thread has just
  # forked may still have that file open for writing.
  cat >"$folder/start" <<'SCRIPT'
shopt -s execfail
for _ in {1..100}; do exec "$1" || sleep 0.05; done
SCRIPT
  export OFFLOAD_EMUL_RUN="/bin/bash $folder/start"
  export LD_LIBRARY_PATH=$folder COI_HEADERS=$folder/include/coi
}

# coi_model_rig: after coi_rig, puts the strict model in coi-model.cpp in the emulator's place.
coi_model_rig() {
  local build=(g++ -O1 -shared -fPIC -pthread -I"$COI_HEADERS" .ci/rigs/coi-model.cpp)
  new_folder LD_LIBRARY_PATH coi-model
  "${build[@]}" -o "$LD_LIBRARY_PATH/libcoi_host.so.0" -Wl,-soname,libcoi_host.so.0
  "${build[@]}" -o "$LD_LIBRARY_PATH/libcoi_device.so.0" -Wl,-soname,libcoi_device.so.0 -DSINK
}

# The conformance tests that the emulator cannot pass. docs/coi.md has the same list.
COI_SKIPS=(
  # It keeps a descriptor open for each buffer, on both sides.
  --skip buffers::buffers_need_no_descriptors_and_give_their_memory_back
)
