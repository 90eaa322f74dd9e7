#!/bin/sh
# Llama 70B on two nodes of eight GPUs. Run it on each, with the same two secrets:
#   torchrun.sh FIRST_NODE 0
#   torchrun.sh FIRST_NODE 1
# The address is in lockstep.ready on the first node while it serves. SIGTERM drains it.
set -eu
model=${MODEL:-meta-llama/Llama-3.1-70B-Instruct}
: "${LOCKSTEP_CLUSTER_TOKEN:?set it to a secret of the nodes}"
: "${LOCKSTEP_API_KEY:?set it to the key that clients are to send}"

lockstep download --model "$model"

# The ranks meet at the port after torchrun's own.
exec torchrun --nnodes 2 --nproc-per-node "${GPUS_PER_NODE:-8}" \
  --master-addr "$1" --master-port 29500 --node-rank "$2" --no-python \
  lockstep serve --model "$model" --listen 0.0.0.0:50051 --ready-file lockstep.ready
