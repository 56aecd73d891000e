"""The batch scripts, shells from `srun --pty`, binding and logs. Slurm itself is a stand-in."""

import io
import os
import pty
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from running import PATH, run

from dtolf_mpi.cli import progress
from dtolf_mpi.parallel.monitor import Monitor

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[1] / "slurm"
EQUAL, UNEQUAL = ("4(x2)", [(4, 4)] * 2), ("8(x2),2", [(8, 8), (8, 8), (2, 2)])
HYPERTHREADS, MIXED = ("8(x2)", [(4, 8)] * 2), ("12,2", [(6, 12), (2, 2)])


@pytest.fixture
def submit(tmp_path):
    """Run a lone copy of a script, as sbatch does, and return the arguments of each srun.

    A cluster is Slurm's list of the job's CPUs, and each node's cores and CPUs.
    """
    for name, body in {"srun": 'echo "$@"', "scontrol": 'printf %s "$NODES"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def submit(script, *words, cluster=EQUAL, **variables):
        granted, nodes = cluster
        job = {"JOB_ID": 7, "JOB_NODELIST": "n", "JOB_NUM_NODES": len(nodes)}
        job |= {"JOB_CPUS_PER_NODE": granted, "CPUS_ON_NODE": nodes[0][1], **variables}
        env = {f"SLURM_{name}": str(value) for name, value in job.items()}
        env["PATH"] = f"{tmp_path}:{PATH}"
        env["NODES"] = "".join(
            f"NodeName=n CoresPerSocket={cores // 2}  CPUTot={cpus} FreeMem=9 Sockets=2 Boards=1\n"
            for cores, cpus in nodes
        )
        copy = shutil.copy(SCRIPTS / f"{script}.sbatch", tmp_path / "slurm_script")
        output = subprocess.check_output(["bash", copy, *words], env=env, cwd=tmp_path, text=True)
        return [line.split() for line in output.splitlines()]

    return submit


def layout(words):
    """Nodes, ranks, threads, and whether hyperthreads are left out."""
    options = dict(word.split("=") for word in words if "=" in word)
    counts = (int(options[name]) for name in ("--nodes", "--ntasks", "--cpus-per-task"))
    return *counts, "--threads-per-core" in options


@pytest.mark.parametrize(
    ("cluster", "variables", "expected"),
    [
        (EQUAL, {}, (2, 8, 1, True)),
        (EQUAL, {"CPUS_PER_TASK": 3}, (2, 2, 3, True)),
        (EQUAL, {"NTASKS": 3}, (2, 3, 2, True)),
        (EQUAL, {"NTASKS": 3, "CPUS_PER_TASK": 1}, (2, 3, 1, True)),
        (EQUAL, {"NTASKS_PER_NODE": 1}, (2, 2, 4, True)),
        (UNEQUAL, {}, (3, 18, 1, True)),
        (UNEQUAL, {"CPUS_PER_TASK": 2}, (3, 9, 2, True)),
        (UNEQUAL, {"NTASKS": 3, "NTASKS_PER_NODE": 1}, (3, 3, 2, True)),
        (HYPERTHREADS, {}, (2, 8, 1, True)),
        (HYPERTHREADS, {"CPUS_PER_TASK": 2}, (2, 4, 2, True)),
        (HYPERTHREADS, {"CPUS_PER_TASK": 8}, (2, 2, 8, False)),
        (HYPERTHREADS, {"NTASKS": 16}, (2, 16, 1, False)),
        (HYPERTHREADS, {"JOB_CPUS_PER_NODE": "4,2"}, (2, 3, 1, True)),
        (HYPERTHREADS, {"JOB_CPUS_PER_NODE": "4(x2)", "THREADS_PER_CORE": 1}, (2, 8, 1, True)),
        (MIXED, {}, (2, 8, 1, True)),
        (MIXED, {"NTASKS": 2}, (1, 2, 3, True)),
    ],
)
def test_ranks_follow_the_request_and_the_cores(cluster, variables, expected, submit):
    (words,) = submit("outliers", "in.h5", cluster=cluster, **variables)
    assert layout(words) == expected


@pytest.mark.parametrize("script", sorted(path.stem for path in SCRIPTS.glob("*.sbatch")))
def test_every_script_lays_out_ranks_alike(script, submit):
    def shared_part(name):
        text = (SCRIPTS / f"{name}.sbatch").read_text()
        return text[text.index("set -euo") : text.index("\n}\n", text.index("launch() {"))]

    assert layout(submit(script, "in.h5", cluster=MIXED)[-1]) == (2, 8, 1, True)
    assert shared_part(script) == shared_part("outliers")


def test_scaling_doubles_the_ranks_up_to_those_asked_for(submit):
    steps = submit("scaling", "pairs", "in.h5", cluster=UNEQUAL, NTASKS=5, CPUS_PER_TASK=2)
    assert [layout(words)[:3] for words in steps] == [(1, 1, 2), (2, 2, 2), (3, 4, 2)]


@pytest.mark.parametrize("script", ["outliers", "pairs"])
def test_the_checkpoint_is_named_after_the_work_and_not_the_job(script, submit):
    def folder(arguments, **variables):
        (words,) = submit(script, *arguments.split(), **variables)
        return words[words.index("--checkpoint") + 1]

    first = folder("in.h5 -o a.csv")
    assert folder("in.h5 -o a.csv", JOB_ID=8, cluster=UNEQUAL) == first
    assert folder("in.h5 --memory 1G --quiet -o a.csv --threads=2", JOB_ID=9) == first
    others = "in.h5 -o b.csv", "other.h5 -o a.csv", "in.h5 -o a.csv --top 5"
    assert len({first, *map(folder, others)}) == 4


STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
PMI2 = {"PMI_SIZE": "2", "PMI_RANK": "0", "PMI_JOBID": "7.0"}
PROBE = """
import os, sys
from dtolf_mpi.parallel import launcher
size = launcher.launched_size()
if size is None:
    assert launcher.launched_world() is None and "PMI_SIZE" not in os.environ
with open("sizes", "a") as file:
    print(size, file=file)
"""


def in_pty_step(arguments, typed, folder, variables=PMI2):
    """Run bash as the first task of `srun -n 2 --pty`. Return the sizes that `$PROBE` saw."""
    (folder / "probe.py").write_text(PROBE)
    env = os.environ | STEP | variables | {"SLURM_PTY_PORT": "1", "PATH": PATH, "HISTFILE": ""}
    env["PROBE"] = f"{sys.executable} probe.py"
    task = f"export SLURM_TASK_PID=$$; exec bash --norc {shlex.join(arguments)}"
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\nexit\n".encode())
    command = "setsid", "--wait", "--ctty", "sh", "-c", task
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    try:
        subprocess.run(command, env=env, cwd=folder, timeout=60, **streams)
    finally:
        os.close(keyboard)
        os.close(terminal)
    return (folder / "sizes").read_text().split()


needs_setsid = pytest.mark.skipif(not shutil.which("setsid"), reason="needs util-linux")
NEW_TASK = "setsid -w sh -c 'SLURM_TASK_PID=$$ exec $PROBE'"


@needs_setsid
@pytest.mark.parametrize(
    ("typed", "sizes"),
    [
        ("$PROBE; : $($PROBE)", ["None", "None"]),
        ("mpiexec -launcher fork -n 2 $PROBE </dev/null", ["2", "2"]),
        (f"SLURM_STEP_ID=1 PMI_JOBID=7.1 PMI_SIZE=3 {NEW_TASK}", ["3"]),  # srun --mpi=pmi2
        (f"SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=1 {NEW_TASK}", ["1"]),  # srun --mpi=none
        (f'{NEW_TASK[:-1]} "$0"\' /spool/slurm_script', ["None"]),  # sbatch
    ],
)
def test_a_command_at_a_prompt_is_alone_unless_it_is_launched(typed, sizes, tmp_path):
    assert in_pty_step([], typed, tmp_path) == sizes


@needs_setsid
def test_a_script_under_pty_is_a_rank_since_every_task_runs_it(tmp_path):
    assert in_pty_step(["-c", "$PROBE; true"], "", tmp_path) == ["2"]


@needs_setsid
@pytest.mark.parametrize("variables", [{}, PMI2])
def test_commands_run_at_a_prompt(variables, points_file, tmp_path):
    typed = f"dtolf outliers {points_file} --quiet -o top.csv; echo $? >sizes"
    assert in_pty_step([], typed, tmp_path, variables) == ["0"]


BOUND = """
import os
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: {int(os.environ["PMI_RANK"])}
from dtolf_mpi.parallel import limits
limits._cgroups = list
from dtolf_mpi.cli.main import main
main()
"""


def test_the_doctor_names_idle_cores():
    output = run(sys.executable, "-c", BOUND, "doctor", ranks=2).stdout
    assert output.count("2 of its 64 cores") == output.count("--bind-to none") == 1


@pytest.mark.parametrize(("options", "lines"), [([], 1), (["--threads", 1], 0), (["--quiet"], 0)])
def test_a_run_names_idle_cores_once(options, lines, points_file):
    done = run(sys.executable, "-c", BOUND, "outliers", points_file, *options, ranks=2)
    assert done.stderr.count("2 of its 64 cores") == lines


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_gets_a_bar(is_terminal, monkeypatch):
    stream, monitor = io.StringIO(), Monitor()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0.01)
    with monitor.phase("local", 4):
        monitor.advance()
        with progress.showing_progress(monitor):
            deadline = time.monotonic() + 10
            while not stream.getvalue() and time.monotonic() < deadline:
                time.sleep(0.01)
    assert "local:  25%" in stream.getvalue()
    assert ("\r" in stream.getvalue()) == is_terminal
    assert is_terminal or stream.getvalue().endswith("\n")
