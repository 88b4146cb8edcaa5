"""Times `equiv` with its sandbox and without, in turn, in a folder of many files."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DISTCHECK = str(Path(sys.executable).with_name("distcheck"))
FILES, LARGE_BYTES, ROUNDS = 200_000, 5 << 30, 5
SCRIPT = """
import os, keras, numpy as np
os.makedirs("out", exist_ok=True)
x = np.random.rand(32, 4)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(x, x.sum(1), batch_size=16)
model.save("out/model.keras")
"""


def seconds(folder: Path, *options: str) -> float:
    start, command = time.monotonic(), [DISTCHECK, "equiv", "train.py", "--stages", "all", *options]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.monotonic() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(FILES):
            (folder / f"{number}.jpg").touch()
        with (folder / "large").open("wb") as large:
            large.truncate(LARGE_BYTES)
        (folder / "train.py").write_text(SCRIPT)
        rounds = [(seconds(folder, "--no-sandbox"), seconds(folder)) for _ in range(ROUNDS)]
    without, with_it = map(statistics.median, zip(*rounds, strict=True))
    print(f"{without:.1f} s without the sandbox, {with_it:.1f} s with it")


if __name__ == "__main__":
    main()
