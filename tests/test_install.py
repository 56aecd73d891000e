"""Installs outside the checkout."""

import shutil
import sys
from pathlib import Path

import pytest
from running import run

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_a_wheel_without_mpi_and_a_git_url_with_mpich(tmp_path):
    project, tools = tmp_path / "project", tmp_path / "venv" / "bin"
    shutil.copytree(
        ROOT, project, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test"],
    ):
        run("git", *command, cwd=project)
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "wheel", "--no-deps", project, cwd=tmp_path)

    def top_list(*launcher):
        run(
            *launcher, tools / "dtolf-gen", "towns", "--rows", 20000, "-o", "towns.h5", cwd=tmp_path
        )
        return run(*launcher, tools / "dtolf", "outliers", "towns.h5", cwd=tmp_path).stdout

    run(tools / "pip", "install", *tmp_path.glob("*.whl"), timeout=600)
    alone = top_list()
    assert len(alone.splitlines()) == 101
    for words in ("towns.h5 -o a.csv", "a.csv -o b.parquet", "b.parquet -o c.csv"):
        run(tools / "dtolf", "scores", *words.split(), cwd=tmp_path)  # with no extra
    assert len((tmp_path / "c.csv").read_text().splitlines()) == 20_001
    run(tools / "pip", "uninstall", "--yes", "dtolf-mpi")
    run(tools / "pip", "install", f"dtolf-mpi[mpich] @ git+file://localhost{project}", timeout=600)
    assert top_list(tools / "mpiexec", "-n", 2) == alone
