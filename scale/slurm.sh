#!/usr/bin/env bash
# Trains under Slurm, in as many allocations as it takes. From the rlcourse folder:
#
#   sbatch [--nodes=N] scale/slurm.sh CONFIG OUT [KEY=VALUE]...
#
# OUT is the run's folder, which every node must see. Fifteen minutes before the time limit the run
# is asked to save and stop, and the job goes back in the queue. A run that fails is not requeued.
# With sampler=vllm-server, each node sets some GPUs aside for a server of its own.
#
#SBATCH --job-name=rlcourse
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@900
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail
config=${1:?Name a config} out=${2:?Name a folder for the run}
shift 2

export NODES=$SLURM_JOB_NUM_NODES
MAIN_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MAIN_ADDR

out_of_time=
trap 'out_of_time=yes; touch "$out/STOP"' USR1

# If one node fails, end the others: they would wait for it.
srun --kill-on-bad-exit=1 "$SLURM_SUBMIT_DIR/scale/launch.sh" "$config" "out=$out" "$@" &
job=$!
while wait $job; status=$?; kill -0 $job 2>/dev/null; do :; done  # a signal interrupts `wait`

if [[ $out_of_time && ! -f $out/done.json ]]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
