# slurm_rig: a Slurm cluster whose nodes, n1 and n2, are both this machine and claim four CPUs each.
# Each has two GPUs too, of two types, for which any two device files stand in, and a resource that is
# only a count. Inside `in_network`, each node has its own network namespace.
slurm_rig() {
  need_slurm
  local dir name node port=$((24000 + $$ % 1000 * 4))
  local head=127.0.0.1 nodes=127.0.0.1,127.0.0.1 binding=CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
  if [[ ${SLURM_RIG_NETNS:-} ]]; then
    head=192.0.2.1 nodes=192.0.2.11,192.0.2.12 binding=SrunPortRange=30000-31000
  else
    # Slurm binds to whatever this machine's name resolves to.
    [[ $(getent ahostsv4 "$(hostname)") == 127.0.0.1\ * ]] || fail "$(hostname) is not 127.0.0.1"
  fi
  new_folder dir slurm
  mkdir "$dir"/{state,n1,n2}
  for name in "${!SLURM_@}"; do [[ $name == SLURM_RIG_NETNS ]] || unset "$name"; done
  export SLURM_CONF=$dir/slurm.conf OFFLOAD_CACHE=$dir SLURM_RIG=$dir
  cat >"$SLURM_CONF" <<END
ClusterName=rig
SlurmctldHost=localhost($head)
SlurmctldPort=$port
SlurmUser=root
$binding
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmctldPidFile=$dir/ctld.pid
SlurmdSpoolDir=$dir/%n
SlurmdPidFile=$dir/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
GresTypes=gpu,scratch
SchedulerParameters=bf_interval=1
SlurmdParameters=config_overrides
NodeName=n[1-2] NodeHostname=localhost NodeAddr=$nodes Port=[$((port + 1))-$((port + 2))] CPUs=4 RealMemory=1000 Gres=gpu:old:1,gpu:new:1,scratch:2G
PartitionName=all Nodes=ALL Default=YES
END
  printf 'Name=gpu Type=%s File=%s\n' old /dev/zero new /dev/full >"$dir/gres.conf"
  echo Name=scratch Count=2G Flags=CountOnly >>"$dir/gres.conf"
  chmod go+x "$dir"
  mungekey -c -k "$dir/munge.key"
  serve "$dir/munge.log" munged -F --key-file="$dir/munge.key" --socket="$dir/munge.sock" \
    --pid-file="$dir/munge.pid" --seed-file="$dir/munge.seed"
  await "$dir/munge.log" test -S "$dir/munge.sock"
  serve "$dir/ctld.log" slurmctld -D
  for node in n1 n2; do
    serve "$dir/$node.log" ${SLURM_RIG_NETNS:+nsenter --net=/run/netns/$SLURM_RIG_NETNS-$node} slurmd -D -N $node
  done
  # A job's steps would outlive slurmd.
  at_exit "scancel --partition=all; (await /dev/null slurm_is_idle)"
  await "$dir/ctld.log" slurm_is_idle
}

need_slurm() { need_servers slurmctld slurmd slurm-client munge; }

# in_network COMMAND...: runs it in a network namespace, whose bridge leads only to those of n1 and n2.
in_network() {
  need iproute2
  local -x SLURM_RIG_NETNS=offload-$$
  local head=$SLURM_RIG_NETNS-head name
  for name in head n1 n2; do
    ip netns add $SLURM_RIG_NETNS-$name
    at_exit "ip netns del $SLURM_RIG_NETNS-$name"
    ip -n $SLURM_RIG_NETNS-$name link set lo up
  done
  ip -n $head link add name switch up type bridge
  ip -n $head address add 192.0.2.1/24 dev switch
  for name in n1 n2; do
    ip -n $head link add name $name up master switch type veth peer name eth0 netns $SLURM_RIG_NETNS-$name
    ip -n $SLURM_RIG_NETNS-$name address add 192.0.2.1${name#n}/24 dev eth0
    ip -n $SLURM_RIG_NETNS-$name link set eth0 up
  done
  nsenter --net=/run/netns/$head "$@"
}

slurm_is_idle() { [[ $(sinfo -h -t idle -o %D) == 2 ]]; }

# allocate SALLOC-OPTION...: puts the rest of this shell inside an allocation, which lasts as long.
allocate() {
  local dir
  new_folder dir job
  serve "$dir/log" salloc --kill-command "$@" \
    bash -c 'declare -px "${!SLURM_@}" >"$0.new"; mv "$0.new" "$0"; exec sleep infinity' "$dir/variables"
  await "$dir/log" test -e "$dir/variables"
  source <(sed 's/^declare -x/export/' "$dir/variables")
}
