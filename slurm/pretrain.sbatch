#!/bin/bash
# From the checkout: sbatch slurm/pretrain.sbatch [key=value ...]
#SBATCH --job-name=pretrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

. slurm/run_ranks.sh chronoforge train pretrain-small "$@"
