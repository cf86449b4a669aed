#!/bin/bash
# From the checkout: IMAGE=chronoforge.sif sbatch slurm/finetune-container.sbatch CONFIG [key=value ...]
#SBATCH --job-name=finetune-container
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Apptainer, which mounts the home and working folders by itself.
. slurm/run_ranks.sh apptainer exec --nv "${IMAGE:?}" chronoforge train "$@"
