# ssh_rig: one sshd with default limits, which `ssh` knows under three names:
#   card        this machine
#   card-tcsh   the same, with tcsh for a login shell and a start-up file that prints a banner
#   card-arm    a machine that says it is aarch64, and runs such executables (after `cross_rig aarch64`)
ssh_rig() {
  need_servers openssh-server
  need tcsh
  local dir port=$((22000 + $$ % 400 * 5))
  new_folder dir ssh
  mkdir -p "$dir"/{bin,arm,"the card's home"} /run/sshd

  ssh-keygen -q -t ed25519 -N '' -f "$dir/host"
  echo "[127.0.0.1]:$port $(<"$dir/host.pub")" >"$dir/known_hosts"
  cat >"$dir/sshd_config" <<END
ListenAddress 127.0.0.1:$port
HostKey $dir/host
AuthorizedKeysFile $dir/authorized_keys
PidFile none
StrictModes no
UsePAM no
SetEnv "HOME=$dir/the card's home" PATH=/usr/bin:/bin
END
  ssh_login "$dir" card sh
  ssh_login "$dir" card-tcsh tcsh
  ssh_login "$dir" card-arm "env PATH=$dir/arm:/usr/bin:/bin QEMU_LD_PREFIX=/usr/aarch64-linux-gnu sh"
  cat >>"$dir/config" <<END
Host *
HostName 127.0.0.1
Port $port
IdentitiesOnly yes
IdentityFile none
UserKnownHostsFile $dir/known_hosts
END
  cat >"$dir/the card's home/.tcshrc" <<'END'
printf '\033[1mWelcome aboard\033[0m\nan unfinished line'
sh -c 'echo a warning from the start-up file >&2'
END
  printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$dir/config" >"$dir/bin/ssh"
  printf '#!/bin/sh\n/usr/bin/uname "$@" | sed s/%s/aarch64/g\n' "$(uname -m)" >"$dir/arm/uname"
  chmod +x "$dir/bin/ssh" "$dir/arm/uname"

  serve_with_aarch64 "$dir" /usr/sbin/sshd -D -e -f "$dir/sshd_config"
  export PATH=$dir/bin:$PATH SSH_RIG=$dir SSH_RIG_PORT=$port
  await "$dir/log" ssh -o BatchMode=yes card true
}

# current_ssh_rig: after ssh_rig, adds OpenSSH 10. Its `ssh`, in $SSH_RIG/current, also knows these:
#   strict      its sshd, with a key that is missing until it is copied to $SSH_RIG/mended
#   shared      another, with no key and a ControlPath
#   busy        another, which lets one client log in at a time
#   dropbear    that server, with its default limits
#   card-no-input, card-no-session, card-in-background      `card`, with settings meant for a tunnel
current_ssh_rig() {
  need dropbear-bin
  local dir=$SSH_RIG port=$SSH_RIG_PORT openssh=$RIGS/openssh/bin name limit
  [[ -x $openssh/sshd ]] || micromamba create -q -y -p "$RIGS/openssh" -c conda-forge openssh=10
  mkdir -p "$dir"/{current,dropbear/.ssh} /var/empty
  for name in strict shared busy dropbear; do
    printf 'Host %s\nPort %s\n' $name $((++port)) >>"$dir/current/config"
    if [[ $name == dropbear ]]; then
      serve_dropbear "$dir" $port
    else
      [[ $name == busy ]] && limit=1 || limit=10:30:100
      sed "/^UsePAM/d; s/:$SSH_RIG_PORT\$/:$port/" "$dir/sshd_config" >"$dir/$name.conf"
      serve "$dir/$name.log" "$openssh/sshd" -D -e -f "$dir/$name.conf" -o MaxStartups=$limit
    fi
    echo "[127.0.0.1]:$port $(<"$dir/host.pub")" >>"$dir/known_hosts"
    # To connect and see would count as a failed login.
    await "$dir/$name.log" grep -q "0100007F:$(printf %04X $port) 00000000:0000 0A" /proc/net/tcp
  done
  cat - "$dir/config" >>"$dir/current/config" <<END
Host strict
IdentityFile $dir/mended
Host shared
ControlPath $dir/master
Host busy dropbear card-no-* card-in-background
IdentityFile $dir/card
Host card-no-input
StdinNull yes
Host card-no-session
SessionType none
Host card-in-background
ForkAfterAuthentication yes
Host *
IgnoreUnknown UseKeychain
UseKeychain yes
END
  printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$openssh/ssh" "$dir/current/config" >"$dir/current/ssh"
  chmod +x "$dir/current/ssh"
}

# serve_dropbear FOLDER PORT: it reads keys only from a home folder, so it gets a passwd of its own.
serve_dropbear() {
  cp "$1/card.pub" "$1/dropbear/.ssh/authorized_keys"
  echo "root:x:0:0::$1/dropbear:/bin/sh" >"$1/passwd"
  dropbearconvert openssh dropbear "$1/host" "$1/dropbear/host" 2>/dev/null
  serve "$1/dropbear.log" unshare --mount sh -ec 'mount --bind "$0" /etc/passwd; exec "$@"' "$1/passwd" \
    dropbear -F -E -s -P "$1/dropbear/pid" -p "127.0.0.1:$2" -r "$1/dropbear/host"
}

# ssh_login FOLDER NAME SHELL: a key with which `ssh NAME` gets that login shell.
ssh_login() {
  ssh-keygen -q -t ed25519 -N '' -f "$1/$2"
  printf 'command="cd && exec %s -c \\"$SSH_ORIGINAL_COMMAND\\"" %s\n' "$3" "$(<"$1/$2.pub")" \
    >>"$1/authorized_keys"
  printf 'Host %s\nIdentityFile %s\n' "$2" "$1/$2" >>"$1/config"
}

# serve_with_aarch64 FOLDER COMMAND...: serves in a user namespace where the kernel hands aarch64
# executables to qemu. Such a namespace has a binfmt_misc of its own from Linux 6.7.
serve_with_aarch64() {
  local magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
  local mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
  serve "$1/log" unshare --user sh -ec '
    touch "$0/unshared"
    until grep -q . /proc/self/gid_map; do sleep 0.01; done
    exec unshare --mount "$@"' "$1" sh -ec '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    printf %s "$0" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' ":card:M::$magic:$mask:/usr/bin/qemu-aarch64:" "${@:2}"
  await "$1/log" test -e "$1/unshared"
  echo 0 0 65536 >/proc/$!/uid_map
  echo 0 0 65536 >/proc/$!/gid_map
}
