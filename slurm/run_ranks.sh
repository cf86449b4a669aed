# shellcheck shell=bash
# Sourced by a batch script: runs its arguments once for each task, and requeues the job on the time-limit warning.
MASTER_ADDR=$(scontrol show node "$SLURMD_NODENAME" 2>/dev/null | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p') || true
MASTER_ADDR=${MASTER_ADDR:-$(hostname)} # PrivateData=nodes hides the node's address from users
export MASTER_ADDR MASTER_PORT=$((15000 + SLURM_JOB_ID % 10000))
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SRUN_CPUS_PER_TASK}

trap : TERM # on preemption or scancel, wait while the ranks save
status=0
# Killing the other ranks at the first exit would hide their status, so they get a minute.
srun --kill-on-bad-exit=0 --wait=60 "$@" || status=$?
if [ "$status" -eq 138 ]; then # stopped by SIGUSR1
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
