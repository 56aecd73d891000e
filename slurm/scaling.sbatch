#!/bin/bash
# sbatch [--nodes=N] [--cpus-per-task=THREADS] slurm/scaling.sbatch outliers|pairs INPUT...
# First load your site's MPI, and activate the environment that holds dtolf.
# With Open MPI, also export DTOLF_SRUN_MPI=pmix.
#SBATCH --job-name=dtolf-scaling
#SBATCH --nodes=2
#SBATCH --exclusive
set -euo pipefail

threads=${SLURM_CPUS_PER_TASK:-1}
ranks=$((SLURM_JOB_NUM_NODES * (SLURM_CPUS_ON_NODE / threads)))
# Without --kill-on-bad-exit, a killed rank would leave the others waiting.
launch=(srun --mpi="${DTOLF_SRUN_MPI:-pmi2}" --cpus-per-task="$threads" --kill-on-bad-exit=1)
scratch=${DTOLF_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/var/tmp}}} # on each node's own disk

for ((n = 1; n <= ranks; n *= 2)); do
  nodes=$((n < SLURM_JOB_NUM_NODES ? n : SLURM_JOB_NUM_NODES))
  name=scaling-$SLURM_JOB_ID-$n
  "${launch[@]}" --nodes="$nodes" --ntasks="$n" \
    dtolf "$@" --scratch "$scratch" -o "$name.csv" --stats "$name.json"
done
