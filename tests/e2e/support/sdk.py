"""An installed Weir, and a shell whose paths lead to that installation."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.support.tools import TIMEOUT_SECONDS


@dataclass(frozen=True)
class Sdk:
    prefix: Path

    @staticmethod
    def install(build: Path, folder: Path) -> "Sdk":
        """Installs the build and then moves the prefix, as when an archive is unpacked."""
        command = ["cmake", "--install", str(build), "--strip", "--prefix", str(folder / "first")]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return Sdk((folder / "first").rename(folder / "weir"))

    def run(self, script: str, folder: Path | None = None) -> str:
        """Returns standard output, and fails the test unless every command succeeds."""
        paths = {
            "PATH": f"{self.prefix}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{self.prefix}/lib/pkgconfig",
            "LD_LIBRARY_PATH": f"{self.prefix}/lib",
            "CMAKE_PREFIX_PATH": str(self.prefix),
        }
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder or self.prefix,
            env=os.environ | paths,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout
