#!/usr/bin/env bash
# Trains on every GPU of this node. The same command resumes a run that was stopped or killed.
#
#   scale/launch.sh [--preflight] CONFIG [KEY=VALUE]...
#
#   GPUS       the GPUs to use on this node; by default, all that are visible. Each gets a process,
#              but for those that sampler=vllm-server sets aside (sampler.gpus, by default half)
#   STRATEGY   fsdp2 or ddp; by default the config's own `strategy:` line, or else fsdp2
#   NODES, NODE_RANK, MAIN_ADDR, MAIN_PORT   for several nodes: run this once on each
#   PYTHON     the interpreter that has rlcourse installed
set -euo pipefail
fail() { echo "Error: $*" >&2 && exit 2; }

command=train
if [[ ${1:-} == --preflight ]]; then
    command=preflight
    shift
fi
[[ $# -gt 0 ]] || fail "Name a config: $0 [--preflight] CONFIG [KEY=VALUE]..."
config=$1
shift

count_gpus() {
    if [[ -n ${CUDA_VISIBLE_DEVICES:-} ]]; then
        tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c .
    else
        nvidia-smi -L 2>/dev/null | grep -c '^GPU' || true
    fi
}
gpus=${GPUS:-$(count_gpus)}
nodes=${NODES:-1}
[[ $gpus =~ ^[1-9][0-9]*$ ]] || fail "Found no GPU. Check nvidia-smi, or set GPUS to their number."
[[ $nodes =~ ^[1-9][0-9]*$ ]] || fail "NODES=$nodes is not a number of nodes."
[[ $nodes == 1 || -n ${MAIN_ADDR:-} ]] || fail "Set MAIN_ADDR to the address of node 0."

python=${PYTHON:-python}
split=()
if grep -qsw -e vllm-server -e base "$config" "$config/config.yaml" || [[ $* == *vllm-server* ]]; then
    for_server=$("$python" -m rlcourse.train.hardware.split "$gpus" "$config" "$@") || exit 2
    if [[ $for_server =~ ^[1-9][0-9]*$ ]]; then
        echo "$for_server of each node's $gpus GPUs are set aside for vLLM's server." >&2
        gpus=$((gpus - for_server))
        split=("sampler.gpus=$for_server")
    fi
fi
processes=$((gpus * nodes))

default=fsdp2
if [[ $processes == 1 ]] || grep -qs '^strategy: *ddp' "$config" "$config/config.yaml"; then
    default=ddp
fi
strategy=${STRATEGY:-$default}
case $strategy,$nodes,$processes in
    ddp,1,1) layout=1gpu ;;
    ddp,*) layout=8gpu-ddp ;;
    fsdp2,1,*) layout=8gpu-fsdp2 ;;
    fsdp2,*) layout=multinode ;;
    *) fail "STRATEGY=$strategy is neither fsdp2 nor ddp." ;;
esac

# After SIGTERM or Ctrl-C the run ends its step and saves. The launcher would kill it in 30 seconds.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-3600}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-4}

echo "$command $config: $nodes node(s) × $gpus process(es), $strategy" >&2
# `processes` and `strategy` make the run check that it was launched as meant.
exec "$python" -m accelerate.commands.launch --quiet \
    --config_file "$(dirname "$0")/accelerate/$layout.yaml" \
    --num_machines "$nodes" --num_processes "$processes" \
    --machine_rank "${NODE_RANK:-${SLURM_NODEID:-0}}" \
    --main_process_ip "${MAIN_ADDR:-127.0.0.1}" --main_process_port "${MAIN_PORT:-29500}" \
    -m rlcourse "$command" "$config" "processes=$processes" "strategy=$strategy" "${split[@]}" "$@"
