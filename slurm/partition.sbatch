#!/bin/bash
# sbatch [--nodes=N] [--cpus-per-task=THREADS] slurm/partition.sbatch INPUT... -o STORE.h5
# First load your site's MPI, and activate the environment that holds dtolf.
# With Open MPI, also export DTOLF_SRUN_MPI=pmix.
#SBATCH --job-name=dtolf-partition
#SBATCH --nodes=2
#SBATCH --exclusive
set -euo pipefail

threads=${SLURM_CPUS_PER_TASK:-1}
ranks=$((SLURM_JOB_NUM_NODES * (SLURM_CPUS_ON_NODE / threads)))
# Without --kill-on-bad-exit, a killed rank would leave the others waiting.
launch=(srun --mpi="${DTOLF_SRUN_MPI:-pmi2}" --cpus-per-task="$threads" --kill-on-bad-exit=1)
scratch=${DTOLF_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/var/tmp}}} # on each node's own disk

"${launch[@]}" --ntasks="$ranks" dtolf partition --scratch "$scratch" "$@"
