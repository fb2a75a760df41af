"""Calls a function in a child process, so that user code cannot affect the caller's."""

import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from eitbench.errors import MethodFailed, UsageError, format_traceback
from eitbench.io.files import get_temporary_directory

EXIT_TIMEOUT_SECONDS = 5
T = TypeVar("T")


def call_in_subprocess(function: Callable[..., T], *args: Any, single_threaded: bool = False) -> T:
    """Return `function(*args)`, computed in a child process. Arguments and result are pickled.

    Args:
        function: A module-level function.
        *args: Its arguments.
        single_threaded: True if the function needs one thread of torch and no GPU. On Linux the
            child is then forked, which saves the import of torch.

    Raises:
        UsageError: If the function raised it.
        MethodFailed: If the function raised another exception, or the child crashed.
    """
    can_fork = single_threaded and sys.platform == "linux"
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    get_temporary_directory()  # a fork uses the parent's, since it would not delete one of its own
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_outcome, args=(sender, function, args, single_threaded))
    with receiver:
        with sender:
            child.start()
        try:
            result, error = receiver.recv()
        except EOFError:
            child.join()
            raise MethodFailed(
                f"the process that ran user code crashed with exit status {child.exitcode}"
            ) from None
        finally:
            child.join(EXIT_TIMEOUT_SECONDS)
            child.kill()  # user code may have left a thread running
            child.join()
    if error:
        raise error
    return result


def _send_outcome(
    sender: Connection, function: Callable[..., Any], args: tuple[Any, ...], single_threaded: bool
) -> None:
    if single_threaded:
        import torch

        torch.set_num_threads(1)  # the parent's thread pool does not exist in a fork
    try:
        sender.send((function(*args), None))
    except (UsageError, MethodFailed, OSError) as error:
        sender.send((None, error))
    except Exception as error:
        sender.send((None, MethodFailed(format_traceback(error))))
    except KeyboardInterrupt:  # the parent gets it too, and reports it
        pass
