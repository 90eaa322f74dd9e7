#!/bin/sh
# Llama 70B on two nodes of eight GPUs, under Open MPI: mpirun.sh FIRST_NODE SECOND_NODE
# The address is in lockstep.ready on the first node while it serves. To drain it, send SIGTERM to
# any lockstep process: mpirun itself would kill them within a second.
set -eu
model=${MODEL:-meta-llama/Llama-3.1-70B-Instruct}
gpus=${GPUS_PER_NODE:-8}
: "${LOCKSTEP_API_KEY:?set it to the key that clients are to send}"

LOCKSTEP_CLUSTER_TOKEN=$(head -c 24 /dev/urandom | base64)
export LOCKSTEP_CLUSTER_TOKEN

mpirun --host "$1,$2" --bind-to none lockstep download --model "$model"

# MPI does not say where rank 0 is. Without --bind-to none, all of a rank's threads share one core.
exec mpirun --host "$1:$gpus,$2:$gpus" --bind-to none -x LOCKSTEP_CLUSTER_TOKEN -x LOCKSTEP_API_KEY \
  lockstep serve --model "$model" --leader "$1" --listen 0.0.0.0:50051 --ready-file lockstep.ready
