#!/bin/bash
# sbatch [--nodes=N] [--ntasks=RANKS] [--cpus-per-task=THREADS] slurm/scaling.sbatch outliers|pairs INPUT...
# First load your site's MPI, and activate the environment that holds dtolf.
# With Open MPI, also export DTOLF_SRUN_MPI=pmix.
#SBATCH --job-name=dtolf-scaling
#SBATCH --nodes=2
#SBATCH --exclusive
set -euo pipefail

# Every script repeats what follows, down to `launch`, since sbatch copies only one file.
# Count each node's cores. Slurm's CPUs, listed as in 64(x3),32, may be hyperthreads.
cores=() shape='CoresPerSocket=([0-9]+).* CPUTot=([0-9]+).* Sockets=([0-9]+)'
for group in ${SLURM_JOB_CPUS_PER_NODE//,/ }; do
  IFS='(x)' read -r cpus _ count <<<"$group"
  for ((i = 0; i < ${count:-1}; i++)); do
    per_core=1
    if read -r node && [[ $node =~ $shape ]]; then
      per_core=$(((BASH_REMATCH[2] - 1) / (BASH_REMATCH[1] * BASH_REMATCH[3]) + 1))
    fi
    cores+=($((cpus / ${SLURM_THREADS_PER_CORE:-$per_core})))
  done
done < <(scontrol show node --oneliner "$SLURM_JOB_NODELIST")

per_node=${SLURM_NTASKS_PER_NODE:-0} threads=${SLURM_CPUS_PER_TASK:-1}
asked=${SLURM_NTASKS:-$((per_node * SLURM_JOB_NUM_NODES))}
fits() { # Count the ranks of $1 cores that fit, and their nodes. Succeed if those are enough.
  ranks=0 nodes=0
  for count in "${cores[@]}"; do
    count=$((per_node && per_node < count / $1 ? per_node : count / $1))
    ranks=$((ranks + count)) nodes=$((nodes + (count > 0)))
  done
  ((ranks && ranks >= asked))
}
# Ranks that were asked for by number share out the cores as threads.
while ((asked && !${SLURM_CPUS_PER_TASK:-0})) && fits $((threads + 1)); do ((++threads)); done
# Hyperthreads are used only where the cores are too few for what was asked.
if fits "$threads"; then place=--threads-per-core=1; else place='' ranks=${#cores[@]} nodes=$ranks; fi
ranks=$((asked ? asked : ranks))
unset SLURM_HINT # srun does not take it together with --threads-per-core
launch() { # Without --kill-on-bad-exit, a killed rank would leave the others waiting.
  srun --mpi="${DTOLF_SRUN_MPI:-pmi2}" --kill-on-bad-exit=1 ${place:+"$place"} \
    --nodes=$(($1 < nodes ? $1 : nodes)) --ntasks="$1" --cpus-per-task="$threads" "${@:2}"
}

scratch=${DTOLF_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/var/tmp}}} # on each node's own disk

for ((n = 1; n <= ranks; n *= 2)); do
  name=scaling-$SLURM_JOB_ID-$n
  launch "$n" dtolf "$@" --scratch "$scratch" -o "$name.csv" --stats "$name.json"
done
