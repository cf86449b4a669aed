#!/bin/bash
# From the checkout: sbatch slurm/finetune.sbatch CONFIG [key=value ...]
#SBATCH --job-name=finetune
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

. slurm/run_ranks.sh chronoforge train "$@"
