"""Runs tools under mpirun, on this machine alone, and shows how each process ended."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.support.tools import TIMEOUT_SECONDS, Weir

TRANSPORTS = {"shared memory": "self,vader", "tcp": "self,tcp"}

# mpirun looks its host's name up. Where /etc/hosts lacks it, DNS would stall it for seconds.
WITHOUT_DNS = ("env", "RES_OPTIONS=attempts:0")

# Keeps a command's process id, output and status in the folder $0.
RECORD = '"$@" >"$0/out" 2>"$0/error" & echo $! >"$0/pid"; wait $!; echo $? >"$0/status"'


def mpirun_flags(transport: str = "shared memory") -> list[str]:
    settings = {
        "pml": "ob1",
        "btl": TRANSPORTS[transport],
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
    }
    flags = [word for name, value in settings.items() for word in ("--mca", name, value)]
    return ["--allow-run-as-root", *flags]


def mpirun(transport: str = "shared memory") -> list[str]:
    placing = ("--oversubscribe", "--bind-to", "none")
    return [*WITHOUT_DNS, "mpirun", *placing, *mpirun_flags(transport)]


@dataclass(frozen=True)
class Process:
    folder: Path
    job: subprocess.Popen[bytes]

    def wait_until(self, is_done: Callable[[], object]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            status = self.job.poll()  # Polled first: mpirun may end just after `is_done` fails.
            if is_done():
                return
            assert status is None, f"mpirun has ended, with status {status}"
            assert time.monotonic() < deadline, "the processes hang"
            time.sleep(0.02)

    def read_number(self, name: str) -> int:
        """Waits for the number to be written."""
        path = self.folder / name
        self.wait_until(lambda: path.exists() and path.read_text().endswith("\n"))
        return int(path.read_text())

    def signal(self, number: int) -> None:
        os.kill(self.read_number("pid"), number)

    def wait_until_joined(self) -> None:
        """Queues start when the topologies have been exchanged."""
        self.wait_for_thread("weir-queue")

    def wait_for_thread(self, name: str) -> None:
        threads = Path(f"/proc/{self.read_number('pid')}/task")

        def has_thread() -> bool:
            try:
                return any(file.read_text() == f"{name}\n" for file in threads.glob("*/comm"))
            except (FileNotFoundError, ProcessLookupError):  # A thread has just ended.
                return False

        self.wait_until(has_thread)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.read_number('pid')}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def has_succeeded(self) -> bool:
        status = self.folder / "status"
        return status.exists() and status.read_text() == "0\n"

    def output(self) -> str:
        """Waits for the process to succeed, and gives its standard output."""
        assert self.read_number("status") == 0, (self.folder / "error").read_text()
        return (self.folder / "out").read_text()

    def error(self) -> str:
        """Waits for the process to exit with status 1, and gives its standard error."""
        status, text = self.read_number("status"), (self.folder / "error").read_text()
        assert status == 1, f"status {status}: {text}"
        return text


@contextmanager
def launch(
    weir: Weir, commands: Sequence[Sequence[object]], transport: str = "shared memory"
) -> Iterator[list[Process]]:
    """Starts a process for each command. When one fails, mpirun does not kill the others."""
    folders = [weir.new_folder() for _ in commands]
    words: list[object] = [*mpirun(transport), "--mca", "orte_allowed_exit_without_sync", 1]
    for folder, command in zip(folders, commands, strict=True):
        words += ["-n", 1, "sh", "-c", RECORD, folder, *command, ":"]
    with subprocess.Popen([str(word) for word in words[:-1]], stdin=subprocess.DEVNULL) as job:
        try:
            yield [Process(folder, job) for folder in folders]
            job.wait(TIMEOUT_SECONDS)
        finally:
            job.terminate()
