#!/bin/bash
#SBATCH --job-name=taskpick
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#
# Runs a taskpick command on a Ray cluster of the job's nodes. From an environment with taskpick:
#   sbatch slurm.sh run SPEC --out DIR [KEY=VALUE ...]
#   sbatch slurm.sh reproduce PAPER ...
#   sbatch slurm.sh doctor
# If the job runs out of time, the same command resumes the search.
set -euo pipefail

# A spec by itself means `run`.
if [[ -f ${1:-} ]]; then set -- run "$@"; fi

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# Two jobs may share a node. Ray's workers use the ports below 20000.
port=$((20000 + SLURM_JOB_ID % 10000))
head="${nodes[0]}:$port"

RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0

# Ray's head asks the cloud metadata addresses where it is, unless its home holds this file.
head_home=$(mktemp --directory)
echo '{}' > "$head_home/ray_bootstrap_config.yaml"

steps=()
trap 'kill "${steps[@]}" 2> /dev/null || true; rm -rf "$head_home"' EXIT

start_node() {
    srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
        "${@:2}" --num-cpus="$SLURM_CPUS_PER_TASK" --block &
    steps+=($!)
}

# Trials on the head's node keep their caches in the real home.
start_node "${nodes[0]}" env HOME="$head_home" XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" \
    ray start --head --port="$port" --include-dashboard=false
until timeout 30 ray health-check --address "$head" 2> /dev/null; do
    if ! kill -0 "${steps[0]}" 2> /dev/null || ((SECONDS > ${HEAD_SECONDS:-300})); then
        echo "Ray's head did not start on ${nodes[0]}. Its messages are above." >&2
        exit 1
    fi
    sleep 1
done
for node in "${nodes[@]:1}"; do
    start_node "$node" ray start --address "$head"
done

# At the time limit Slurm sends SIGTERM to every process. Stay until taskpick has stopped.
trap : TERM
# Nodes that are still starting are used as soon as they join.
taskpick "$@" --address "$head"
