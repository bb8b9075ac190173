"""Run the README's example on a built wheel, outside the checkout, with warnings as errors."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    example = (ROOT / "README.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    with tempfile.TemporaryDirectory() as folder:
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, ROOT]
        subprocess.run([sys.executable, *install, "--disable-pip-version-check"], check=True)
        code = f"{example}\nassert rp.__file__.startswith({os.path.realpath(folder)!r})"
        subprocess.run(
            [sys.executable, "-W", "error", "-c", code],
            cwd=folder,
            env=os.environ | {"MPLBACKEND": "Agg"},
            check=True,
        )
