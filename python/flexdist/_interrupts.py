"""Keeps Ctrl-C working during the library's calls that have no timed form."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def interruptibly(function: Callable[[], Result]) -> Result:
    """Runs `function` on a thread that goes on alone if a signal's handler raises."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="flexdist-call", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # No thread can start while the interpreter exits.
        return function()
    # Timed, since a signal that another thread takes would not end an endless wait.
    while thread.is_alive():
        thread.join(0.1)
    return outcome.result()
