# busybox_rig: a root folder, $BUSYBOX_ROOT, with busybox and nothing else: not even a C library.
# `unshare --mount-proc --root "$BUSYBOX_ROOT" COMMAND` runs a command in it.
busybox_rig() {
  need busybox-static
  new_folder BUSYBOX_ROOT busybox
  export BUSYBOX_ROOT
  mkdir "$BUSYBOX_ROOT"/{bin,dev,proc,root,tmp}
  cp /bin/busybox "$BUSYBOX_ROOT/bin"
  chroot "$BUSYBOX_ROOT" /bin/busybox --install -s /bin
  cp -a /dev/{null,zero,full,urandom} "$BUSYBOX_ROOT/dev"
}
