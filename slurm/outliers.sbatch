#!/bin/bash
# sbatch slurm/outliers.sbatch INPUT... -o outliers.csv [other options of dtolf outliers]
# Activate the environment that holds dtolf first. With Open MPI, export DTOLF_SRUN_MPI=pmix.
#SBATCH --job-name=dtolf-outliers
#SBATCH --nodes=2
#SBATCH --exclusive
set -euo pipefail

# One rank a core. Without --kill-on-bad-exit, a killed rank would leave the others waiting.
srun --mpi="${DTOLF_SRUN_MPI:-pmi2}" --ntasks-per-node="$SLURM_CPUS_ON_NODE" --kill-on-bad-exit=1 \
  dtolf outliers "$@"
