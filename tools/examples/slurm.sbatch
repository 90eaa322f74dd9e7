#!/bin/bash
# Llama 70B on two nodes of eight GPUs, with one task for each GPU. Submit it from a folder that the
# nodes share: sbatch slurm.sbatch
# The address is in lockstep-JOB.ready while it serves. To drain it: scancel --signal=TERM JOB
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
# Not --gpus-per-task, whose cgroups hide a rank's peers from NCCL.
#SBATCH --gpus-per-node=8
set -eu
model=${MODEL:-meta-llama/Llama-3.1-70B-Instruct}
: "${LOCKSTEP_API_KEY:?set it to the key that clients are to send}"

# srun hands the environment to every task.
LOCKSTEP_CLUSTER_TOKEN=$(head -c 24 /dev/urandom | base64)
export LOCKSTEP_CLUSTER_TOKEN

# Into HF_HOME, which the nodes share. Run this line on a login node if they have no way out.
lockstep download --model "$model"

# -K ends the other tasks when one fails. In Slurm 22.05 to 23.11.0, srun inherits no CPU count.
srun -K --cpus-per-task="$SLURM_CPUS_PER_TASK" lockstep serve --model "$model" \
  --listen 0.0.0.0:50051 --ready-file "lockstep-$SLURM_JOB_ID.ready"
