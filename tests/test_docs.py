"""The manual's examples run as they are written."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from running import run, save

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "code", examples("README.md", "python") + examples("docs/usage.md", "python")
)
def test_python_examples(code):
    done = run(
        sys.executable, "-c", f"{code}\nassert len(top)", ranks=2 if "comm" in code else None
    )
    assert "Traceback" not in done.stderr


def test_matching_catalogues_across_the_seam_of_the_sky(tmp_path):
    save(tmp_path / "optical.h5", ra=[10, 359.9999, 200], dec=[5.0, 0, -80])
    save(tmp_path / "radio.h5", ra=[0.0001, 10], dec=[0, 5.001])
    run(sys.executable, "-c", examples("docs/tasks.md", "python")[1], cwd=tmp_path)
    run("sh", "-c", examples("docs/tasks.md", "sh")[0], cwd=tmp_path)
    matches = np.loadtxt(tmp_path / "matches.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(matches, [1, 0, np.radians(0.0002)], rtol=1e-6)
