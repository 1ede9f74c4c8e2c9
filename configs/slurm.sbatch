#!/bin/bash
# One sweep on a Ray cluster that lasts as long as the job. See docs/deploying.md.
# Submit it from a shared folder, with your environment active; it takes `freshsweep run`'s arguments:
#
#   sbatch configs/slurm.sbatch configs/digits.yaml storage=journal:sweeps/digits.journal
#
#SBATCH --job-name=freshsweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

: "${1:?usage: sbatch slurm.sbatch TARGET [key=value ...]}"
most_restarts=20 # A trial that never fits in the time limit must not requeue the job for ever.

# The batch script runs on this node, and the driver must be on a node of the cluster.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))

# srun hands these to every node. The token is this job's own, and is on no command line.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head:$port
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID RAY_USAGE_STATS_ENABLED=0
export RAY_memory_monitor_refresh_ms=0 RAY_worker_niceness=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # Or the nodes stay taken for 30 s after the job.

ray_log=ray-$SLURM_JOB_ID.log stopped_by=''

# Slurm ends these steps with the job, by a TERM that the shell outlives to remove Ray's files.
# Port 0 is any free one: other jobs may run Ray on the same node.
start_node() {
    # shellcheck disable=SC2016
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        bash -c 'trap : TERM; "$@"; status=$?; rm -rf "$RAY_TMPDIR"; exit $status' - \
        ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=200000000 \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "${@:2}" \
        >>"$ray_log" 2>&1 &
}

start_node "$head" --head --port="$port" --include-dashboard=false
until (: <"/dev/tcp/$head/$port") 2>/dev/null; do
    if ! kill -0 $! 2>/dev/null || ((SECONDS > 300)); then
        echo "The Ray head did not start on $RAY_ADDRESS; see $ray_log." >&2
        exit 1
    fi
    sleep 0.2
done
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    [[ $node == "$head" ]] || start_node "$node" --address="$RAY_ADDRESS"
done

# `gpus: auto` and `nodes` go by the nodes that are up. A step that ends also ends this wait.
timeout 300 python - >>"$ray_log" 2>&1 <<END &
import time, ray
ray.init()
while len(ray.nodes()) < $SLURM_JOB_NUM_NODES:
    time.sleep(0.2)
END
wait -n || echo "Not every node has joined, so the sweep starts with fewer; see $ray_log." >&2

freshsweep run "$@" &
driver=$!

# USR1 warns of the time limit. TERM is pre-emption, which Slurm requeues by itself, or scancel.
trap 'stopped_by=USR1; kill "$driver" 2>/dev/null || true' USR1
trap 'stopped_by=TERM; kill "$driver" 2>/dev/null || true' TERM

# A signal ends `wait` early, so wait again until the driver has put its trials back.
while kill -0 "$driver" 2>/dev/null; do
    wait "$driver" || true
done
status=0
wait "$driver" || status=$?

if [[ $stopped_by == USR1 ]] && ((status == 143 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
