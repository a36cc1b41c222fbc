"""Every command as a user starts it, by the wall clock and with imports, on small and large inputs.

The baseline, in the same run, is the import of Cobaya alone.

    python benchmarks/commands.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "yaml_examples"
LARGE = """\
theory: {cobaya_bisq.BasisTheory: {weights: marginalised, reconstruction: recsym, fiducial: desi, z_eff: 1}}
likelihood: {cobaya_bisq.XiLikelihood: {data: large/xi.txt, covariance: large/covariance.txt}}
sampler: {cobaya_bisq.ImportanceSampler: }
output: chains/large
"""  # noqa: E501
MOCK = "-o volume=40 -o reconstruction=recsym -o 'ells=[0,2,4]' -o bin_width=0.25"
COMMANDS = {
    "import cobaya": "python -c 'import cobaya'",
    "BOSS: cobaya-run": "cobaya-run --force boss_dr12.yaml",
    "BOSS: report": "bisq report chains/boss_dr12",
    "BOSS: robustness": "bisq robustness boss_dr12.yaml",
    "BOSS: export": "bisq export chains/boss_dr12",
    "forecast": "bisq forecast --volume 5 --density 4e-4 --bias 2 --z 0.8",
    "two bins to a cosmology: cobaya-run": "cobaya-run --force boss_cosmology.yaml",
    "two bins to a cosmology: report": "bisq report chains/boss_cosmology",
    "distances to w0 and wa: cobaya-run": "cobaya-run --force w0wa.yaml",
    "1,800 points: mock": f"bisq mock large --force {MOCK}",
    "1,800 points: inspect": "bisq inspect large/xi.txt -c large/covariance.txt",
    "1,800 points: cobaya-run": "cobaya-run --force large.yaml",
    "1,800 points: report": "bisq report chains/large",
    "1,800 points: export": "bisq export chains/large",
    "1,800 points: robustness": "bisq robustness large.yaml",
}


def seconds(command: str, folder: str) -> float:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    start = time.perf_counter()
    done = subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True
    )
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout.decode()}{done.stderr.decode()}")
    return time.perf_counter() - start


def main(only: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
        Path(folder, "large.yaml").write_text(LARGE)
        found: list[float] = []
        for name, command in COMMANDS.items():
            if found and not name.startswith(only):
                continue
            first = seconds(command, folder)
            more = [seconds(command, folder) for _ in range(2 * (first < 10))]
            found.append(float(np.median([first, *more])))
            print(f"{name:40}{found[-1]:6.1f} s{found[-1] / found[0]:7.1f} imports", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
