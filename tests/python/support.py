"""Runs ranks as forked processes, which costs no second import of PyTorch, and runs programs."""

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import flexdist

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "flexdist"]
LIMIT_S = 240


def built(comm):
    return (flexdist.prefix() / f"lib/flexdist/libfd_comm_{comm}.so").exists()


def _be_rank(body, rank, folder, environment):
    os.environ.update(environment)
    try:
        body(rank, folder)
    except BaseException:
        (folder / f"failure-{rank}").write_text(traceback.format_exc())
        os._exit(1)


def fork_ranks(size, body, *, killed=(), **environment):
    """Calls body(rank, a shared folder) in `size` processes, and fails if any does."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = [
            context.Process(target=_be_rank, args=(body, rank, folder, environment))
            for rank in range(size)
        ]
        deadline = time.monotonic() + LIMIT_S
        try:
            for process in processes:
                process.start()
            while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
                if any(process.exitcode == 1 for process in processes):
                    deadline = min(deadline, time.monotonic() + 3)
                time.sleep(0.01)
            statuses = [process.exitcode for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.join()
        if statuses != [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]:
            reports = [f"{path.name}: {path.read_text()}" for path in folder.glob("failure-*")]
            raise AssertionError("\n".join([f"the ranks' statuses are {statuses}", *reports]))


def run(*command, cwd=None, **environment):
    """Runs a program. If it hangs, it is ended with everything in its process group."""
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            out, err = process.communicate(timeout=LIMIT_S)
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, f"status {result.returncode}\n{result.stdout}{result.stderr}"
    return result.stdout


def samples_of(page):
    """Each Python sample of a page of the manual, and what its comments say that it prints."""
    codes = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [(code, re.findall(r"# On 2 ranks: (.*)", code)) for code in codes]


def wait_for_file(path):
    while not path.exists():
        time.sleep(0.01)


def await_all(rank, size, folder):
    """A barrier outside flexdist, so that no test breaks a group that is still being created."""
    (folder / f"joined-{rank}").touch()
    for other in range(size):
        wait_for_file(folder / f"joined-{other}")


def interrupt_soon():
    """Has Ctrl-C's handler run while the next call waits."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
