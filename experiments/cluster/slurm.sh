#!/bin/bash
#SBATCH --job-name=taskpick
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#
# sbatch slurm.sh SPEC --out DIR [KEY=VALUE ...], from an environment that has taskpick.
# If the job runs out of time, the same command resumes the search.
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head="${nodes[0]}:6379"

RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0

# Ray's head asks the cloud metadata addresses where it is, unless its home holds this file.
head_home=$(mktemp --directory)
trap 'rm -rf "$head_home"' EXIT
echo '{}' > "$head_home/ray_bootstrap_config.yaml"

start_node() {
    srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
        "${@:2}" --num-cpus="$SLURM_CPUS_PER_TASK" --block &
}

start_node "${nodes[0]}" env HOME="$head_home" ray start --head --include-dashboard=false
until ray health-check --address "$head" 2> /dev/null; do sleep 2; done
for node in "${nodes[@]:1}"; do
    start_node "$node" ray start --address "$head"
done

# Nodes that are still starting are used as soon as they join.
taskpick run "$@" --address "$head"
