"""Cores, `dtolf doctor`, and faults that come from outside the job."""

import logging
import os
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from running import PATH, run, save

from dtolf_mpi.parallel import limits
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.team import Team


@pytest.mark.parametrize(
    ("variables", "files", "cores", "mebibytes"),
    [
        ({}, {"job/cpu.max": "max 100000", "job/memory.max": "max"}, 64, 8100),
        ({}, {"job/cpu.max": "250000 100000"}, 3, 8100),
        ({}, {"memory.max": 1500 << 20, "memory.stat": f"anon {500 << 20}\nfile 9"}, 64, 900),
        ({}, {"memory/job/memory.limit_in_bytes": 1000 << 20}, 64, 900),
        ({}, {"job/memory.max": "max", "job/memory.high": 1000 << 20}, 64, 900),
        ({}, {"job/memory.max": 1000 << 20, "job/memory.high": 2000 << 20}, 64, 900),
        ({}, {"memory.max": 1500 << 20, "memory.stat": f"anon 0\nshmem {500 << 20}"}, 64, 900),
        (
            {},
            {
                "memory/memory.limit_in_bytes": 1500 << 20,
                "memory/memory.stat": f"shmem 9\ntotal_rss {200 << 20}\ntotal_shmem {300 << 20}",
            },
            64,
            900,
        ),
        ({}, {"cpu/job/cpu.cfs_quota_us": 200, "cpu/job/cpu.cfs_period_us": 100}, 2, 8100),
        ({"SLURM_CPUS_ON_NODE": "16", "SLURM_MEM_PER_CPU": "100"}, {}, 16, 1520),
        ({"SLURM_CPUS_ON_NODE": "16", "SLURM_CPUS_PER_TASK": "4"}, {}, 4, 8100),
        ({"SLURM_MEM_PER_NODE": "2000"}, {}, 64, 1900),
    ],
)
def test_limits_follow_what_was_given(variables, files, cores, mebibytes, monkeypatch, tmp_path):
    pretend_node(variables, files, 64, monkeypatch, tmp_path)
    assert limits.find_limits(None)[:2] == (cores, mebibytes << 20)


LAUNCHED = {"OMPI_COMM_WORLD_SIZE": "1"}


@pytest.mark.parametrize(
    ("variables", "files", "bound", "threads", "finding"),
    [
        (LAUNCHED, {}, 2, None, "2 of its 64 cores"),
        (LAUNCHED, {}, 2, 16, "2 of its 64 cores"),
        (LAUNCHED | {"SLURM_CPUS_ON_NODE": "16"}, {}, 2, None, "2 of its 16 cores"),
        (LAUNCHED, {"job/cpuset.cpus.effective": "0-7,9"}, 2, None, "2 of its 9 cores"),
        (LAUNCHED, {}, 32, None, None),  # as when each core's second hyperthread is left out
        (LAUNCHED, {}, 2, 2, None),
        (LAUNCHED | {"SLURM_CPUS_ON_NODE": "2"}, {}, 2, None, None),
        (LAUNCHED | {"SLURM_CPUS_ON_NODE": "64", "SLURM_CPUS_PER_TASK": "2"}, {}, 2, None, None),
        (LAUNCHED, {"job/cpuset.cpus.effective": "0-1"}, 2, None, None),
        (LAUNCHED, {"cpuset/job/cpuset.effective_cpus": "0,1"}, 2, None, None),
        (LAUNCHED, {"job/cpu.max": "200000 100000"}, 2, None, None),
        ({}, {}, 2, None, None),  # as under taskset
        ({"OMPI_COMM_WORLD_SIZE": "32"}, {}, 2, None, None),  # each rank makes a call of its own
    ],
)
def test_idle_cores_are_named_unless_few_were_asked_for(
    variables, files, bound, threads, finding, monkeypatch, tmp_path, caplog
):
    pretend_node(variables, files, bound, monkeypatch, tmp_path)
    with caplog.at_level(logging.INFO):
        Job(Team(None)).use({"threads": threads})
    assert [finding in line for line in caplog.messages] == ([True] if finding else [])


def pretend_node(variables, files, bound, monkeypatch, tmp_path):
    """A node of 64 cores, with 100 MiB resident and 10,000 free."""
    own = "0::/job\n4:memory:/job\n3:cpuset:/job\n1:cpu:/job"
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: Mock(available=10_000 << 20))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: Mock(rss=100 << 20))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(bound)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "environ", variables)


def test_ranks_within_one_task_of_slurm_share_its_cores(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "8"})
    assert min(limits._granted_cores([], ranks=4)) == 2


def test_the_peak_is_not_that_of_the_program_that_started_the_job():
    job = (
        "from dtolf_mpi.parallel import job, stats, team;"
        "print(stats.gather_stats(job.Job(team.Team(None)))['ranks'][0]['peak_bytes'])"
    )
    starter = "import os, sys; held = b'x' * (200 << 20); os.execv(sys.argv[1], sys.argv[1:])"
    peak = int(run(sys.executable, "-c", starter, sys.executable, "-c", job).stdout)
    assert 10 << 20 < peak < 150 << 20


def test_the_doctor_tries_collectives_alone_and_on_ranks():
    assert "work on 2 ranks started by" in run("dtolf", "doctor").stdout
    assert run("dtolf", "doctor", ranks=3).stdout.count("work on 3 ranks") == 1
    assert "'mpich' extra" in run("dtolf", "doctor", env={"MPI4PY_LIBMPI": "absent.so"}).stdout


def test_the_doctor_names_a_launcher_that_starts_lone_copies(tmp_path):
    (tmp_path / "mpiexec").write_text('#!/bin/sh\nshift 2\n"$@"\n')
    (tmp_path / "mpiexec").chmod(0o755)
    done = run("dtolf", "doctor", env={"PATH": f"{tmp_path}:{PATH}"}, status=1)
    assert "own mpiexec first on PATH" in done.stderr


@pytest.mark.parametrize("name", ["lof.h5", "lof.csv"])
def test_a_full_disk_is_named_and_leaves_the_earlier_result(name, tmp_path):
    save(tmp_path / "points.h5", np.random.default_rng(0).random(50_000))
    run("dtolf", "scores", "points.h5", "-k", 2, "-o", name, cwd=tmp_path)
    earlier = (tmp_path / name).read_bytes()
    command = f"ulimit -f 100; dtolf scores points.h5 --quiet -o {name}"
    done = run("sh", "-c", command, cwd=tmp_path, status=1)
    assert done.stderr == f"dtolf: error: cannot write {name}: File too large\n"
    assert (tmp_path / name).read_bytes() == earlier
    assert sorted(os.listdir(tmp_path)) == [name, "points.h5"]


STALLING = """
import os, pathlib, time
from dtolf_mpi.cli.main import main
from dtolf_mpi.io import output
def stall(*_):
    pathlib.Path("pid").write_text(str(os.getpid()))
    time.sleep(100)
output._write_csv = stall
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_writing_rank_ends_the_job(number, points_file, tmp_path):
    (tmp_path / "lof.csv").write_text("earlier")
    program = sys.executable, "-c", STALLING
    command = "mpiexec", "-n", "2", *program, "scores", points_file, "-o", "lof.csv"
    pid = tmp_path / "pid"
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PATH": PATH}) as job:
        while job.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.05)
        os.kill(int(pid.read_text()), number)
        assert job.wait(30) != 0
    assert (tmp_path / "lof.csv").read_text() == "earlier"
    assert number == signal.SIGKILL or not list(tmp_path.glob(".*.part"))
