import os
import subprocess
import sys
from pathlib import Path

import pytest


def python(*arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_ENABLE_X64"} | variables
    command = [sys.executable, "-W", "error", *arguments]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize(
    ("variables", "expected"), [({}, "True"), ({"JAX_ENABLE_X64": "0"}, "False")]
)
def test_import_turns_on_float64_unless_the_user_chose(variables, expected):
    code = "import jaxstat, jax; print(jax.config.jax_enable_x64)"
    assert python("-c", code, **variables).strip() == expected


def test_import_starts_no_backend_and_loads_nothing_optional():
    code = "import jaxstat, sys; print({'arviz_stats', 'pandas', 'tqdm'} & set(sys.modules))"
    assert python("-c", code, JAX_PLATFORMS="absent").strip() == "set()"


def test_the_example_prints_the_device_and_a_summary():
    output = python("-m", "jaxstat")
    assert "Device:" in output
    assert "draws: ok" in output
    assert "half_life " in output


def test_the_readme_example_runs(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec(readme.split("```python")[1].split("```")[0], {})
    assert "4 x 1000 draws: ok" in capsys.readouterr().out
