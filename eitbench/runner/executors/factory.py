"""Chooses and opens the executor for a run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from eitbench.errors import UsageError
from eitbench.runner.executors.ray_session import PrivateRayError, is_ray_initialized, ray_session
from eitbench.runner.executors.scheduler import Executor
from eitbench.runner.executors.serial import SerialExecutor
from eitbench.runner.planning.graph import Step
from eitbench.runner.resources import Resources
from eitbench.runner.steps.cache import Cache


@contextmanager
def open_executor(
    cache: Cache, resources: Resources, steps: list[Step], print_message: Callable[[str], None]
) -> Iterator[Executor]:
    """Yield a Ray executor, or a serial one if that is requested or the private Ray cannot start.

    Raises:
        UsageError: The cluster cannot be joined, or `resources.timeout` cannot be enforced.
    """
    is_private = resources.is_local and not is_ray_initialized()
    with ExitStack() as stack:
        try:
            if not resources.serial:
                stack.enter_context(ray_session(resources.address, resources.cores))
        except PrivateRayError as error:
            cause = f"the private Ray cannot start: {error}"
            if resources.timeout:
                raise UsageError(f"{cause}. --timeout needs Ray, so omit it") from None
            print_message(f"{cause}. The run continues in this process, as with --serial")
            threads = resources.threads or resources.cores
            resources = resources.replace_fields(
                serial=True, address=None, cores=None, threads=threads
            )
        if resources.serial:
            yield SerialExecutor(cache, resources)
            return
        from eitbench.runner.executors.ray_executor import RayExecutor

        with closing(RayExecutor(cache, resources, steps, is_private, print_message)) as executor:
            yield executor
