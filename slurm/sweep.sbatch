#!/bin/bash
# One trial for each array task. From the checkout: sbatch slurm/sweep.sbatch ENTITY/PROJECT/SWEEP_ID
#SBATCH --job-name=sweep
#SBATCH --array=1-6
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --no-requeue

export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}
exec wandb agent --count 1 --forward-signals "$@"
