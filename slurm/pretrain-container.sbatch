#!/bin/bash
# From the checkout: IMAGE=chronoforge.sqsh sbatch slurm/pretrain-container.sbatch [key=value ...]
#SBATCH --job-name=pretrain-container
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Pyxis. The home folder holds the prepared data and the W&B login.
[ ! -f "${IMAGE:?}" ] || IMAGE=$(realpath -- "$IMAGE") # or it would be looked for in a registry
. slurm/run_ranks.sh --container-image="$IMAGE" --container-mount-home --container-mounts="$PWD:$PWD" \
    --container-workdir="$PWD" chronoforge train pretrain-small "$@"
