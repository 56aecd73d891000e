#!/bin/bash
# sbatch [--nodes=N] [--cpus-per-task=THREADS] slurm/pairs.sbatch INPUT... -o pairs.csv
# First load your site's MPI, and activate the environment that holds dtolf.
# With Open MPI, also export DTOLF_SRUN_MPI=pmix.
#SBATCH --job-name=dtolf-pairs
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail

threads=${SLURM_CPUS_PER_TASK:-1}
ranks=$((SLURM_JOB_NUM_NODES * (SLURM_CPUS_ON_NODE / threads)))
# Without --kill-on-bad-exit, a killed rank would leave the others waiting.
launch=(srun --mpi="${DTOLF_SRUN_MPI:-pmi2}" --cpus-per-task="$threads" --kill-on-bad-exit=1)
scratch=${DTOLF_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/var/tmp}}} # on each node's own disk

# One to two minutes before the time limit, queue again, and resume from the checkpoint.
# Not for ever: reading and the boundary exchange are not saved, and may never fit the limit.
requeue() {
  if ((${SLURM_RESTART_COUNT:-0} >= ${DTOLF_REQUEUES:-10})) || ! scontrol requeue "$SLURM_JOB_ID"; then
    echo "not queued again; to resume, submit with --checkpoint checkpoint-$SLURM_JOB_ID" >&2
  fi
}
trap 'requeue; wait $!; exit $?' USR1
"${launch[@]}" --ntasks="$ranks" dtolf pairs --scratch "$scratch" \
  --checkpoint "checkpoint-$SLURM_JOB_ID" "$@" &
wait $!
