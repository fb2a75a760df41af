"""The message that carries one step from the driver to the process that executes it."""

from dataclasses import dataclass, field
from pathlib import Path

#: A process that has a CUDA context waits this long for the next GPU step before it exits.
GPU_IDLE_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Job:
    """A step and its inputs. `work` and `method` stay pickled, so a Ray worker needs no torch.

    The driver sets the fields up to `needs_empty_gpu`, and the Ray worker sets the others.
    """

    work: bytes
    input_roles: list[str]  # of all inputs, including those without payloads
    payload_roles: list[str]  # one for each element of `payloads`
    checkpoint: bytes | None
    thread_count: int
    checkpoint_seconds: float
    runs_user_code: bool
    uses_gpu: bool
    needs_empty_gpu: bool = False  # the step ran out of memory on a shared GPU before
    method: bytes = b""
    payloads: tuple[bytes, ...] = ()
    gpu_environment: dict[str, str] = field(default_factory=dict)  # selects the assigned GPU
    scratch_directory: Path = Path()
