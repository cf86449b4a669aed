#!/bin/bash
# Start or stop a two-node Slurm cluster on loopback, for tests. It needs no root, systemd or cgroups.
#   scripts/local_slurm.sh start DIR    (a short absolute path), then: export SLURM_CONF=DIR/slurm.conf
#   scripts/local_slurm.sh stop DIR
set -euo pipefail
action=${1:?start or stop} dir=${2:?a folder for the cluster}
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin

if [ "$action" = stop ]; then
    timeout 10 scancel --quiet --signal=KILL --full --user="$(id -un)" || true
    for daemon in n1 n2 ctld munge; do
        [ ! -s "$dir/$daemon.pid" ] || kill "$(cat "$dir/$daemon.pid")" || true
    done
    exit 0
fi

host=$(hostname -s) port=${LOCAL_SLURM_PORT:-16817}
mkdir -p "$dir"/{state,n1,n2}
(umask 077 && head -c 128 /dev/urandom >"$dir/munge.key")
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.sock,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/%n
SlurmctldPidFile=$dir/ctld.pid
SlurmdPidFile=$dir/%n.pid
SlurmctldLogFile=$dir/ctld.log
SlurmdLogFile=$dir/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((port + 1)) CPUs=2 Gres=gpu:2
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=$((port + 2)) CPUs=2 Gres=gpu:2
PartitionName=test Nodes=n1,n2 Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=n1,n2 State=UP PriorityTier=2
CONF
# Slurm hands these out as GPUs, though nothing can compute on them.
echo "Name=gpu File=/dev/zero
Name=gpu File=/dev/full" >"$dir/gres.conf"
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.sock" --pid-file="$dir/munge.pid" \
    --log-file="$dir/munge.log" --seed-file="$dir/munge.seed"
slurmctld -c
slurmd -N n1
slurmd -N n2
for _ in $(seq 100); do
    [ "$(sinfo --noheader --partition=test --states=idle --format=%D)" != 2 ] || exit 0
    sleep 0.3
done
echo "The nodes did not come up; see the logs in $dir." >&2
exit 1
