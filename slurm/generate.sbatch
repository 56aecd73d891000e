#!/bin/bash
# sbatch [--nodes=N] [--cpus-per-task=THREADS] slurm/generate.sbatch KIND --rows N -o FILE.h5
# First load your site's MPI, and activate the environment that holds dtolf.
# With Open MPI, also export DTOLF_SRUN_MPI=pmix.
#SBATCH --job-name=dtolf-generate
#SBATCH --nodes=2
#SBATCH --exclusive
set -euo pipefail

threads=${SLURM_CPUS_PER_TASK:-1}
ranks=$((SLURM_JOB_NUM_NODES * (SLURM_CPUS_ON_NODE / threads)))
# Without --kill-on-bad-exit, a killed rank would leave the others waiting.
launch=(srun --mpi="${DTOLF_SRUN_MPI:-pmi2}" --cpus-per-task="$threads" --kill-on-bad-exit=1)

"${launch[@]}" --ntasks="$ranks" dtolf-gen "$@"
