"""The nodes of a run's graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from eitbench.loading.entries import ConfiguredMethod
from eitbench.runner.steps.step_types import Work

#: These outputs are large and cheap to recompute, so they are deleted once they have been used.
TRANSIENT_KINDS = "observe", "predict", "score"


@dataclass(frozen=True)
class ResourceEstimate:
    """The estimated resources of a step."""

    seconds: float = 0  # on one core
    min_memory: int = 0  # bytes without which the step cannot start
    memory: int = 0  # bytes, including the method's own allocations
    disk: int = 0  # bytes of output


@dataclass(frozen=True, eq=False)
class Step:
    """A unit of work, or a goal, which does no work and only waits for its inputs."""

    key: str  # `<kind>/<hash of its definition, its inputs' keys and the code>`
    label: str
    inputs: dict[str, list["Step"]] = field(default_factory=dict)  # by role
    work: Work | None = None  # None for a goal
    method: ConfiguredMethod | None = None  # that the work calls
    estimate: ResourceEstimate = ResourceEstimate()
    gpu_share: float = 0  # the fraction of a GPU that it uses, where there is one
    runs_user_code: bool = False  # a user's method, phantom function or mask function
    #: Of a fit: the prediction settings in which it differs from its input "preset_fit". Unless
    #: that fit read one of them, its output is taken and this step does no work.
    changed_settings: frozenset[str] = frozenset()

    @property
    def kind(self) -> str:
        """The first component of the key, such as "fit"."""
        return self.key.partition("/")[0]

    @property
    def is_training(self) -> bool:
        """Whether it is a long fit, which is one of a method with presets."""
        return self.kind == "fit" and self.method is not None and self.method.preset is not None

    @property
    def prerequisites(self) -> list["Step"]:
        """The inputs of all roles."""
        return [step for steps in self.inputs.values() for step in steps]

    @cached_property
    def depends_on_user_code(self) -> bool:
        """Whether it or a step upstream runs user code, so that its key does not fix its output."""
        return self.runs_user_code or any(step.depends_on_user_code for step in self.prerequisites)

    @property
    def checkpoint_key(self) -> str:
        """The cache key of its latest checkpoint."""
        return self.key.replace(self.kind, "checkpoint", 1)


def list_upstream_steps(goals: Iterable[Step]) -> list[Step]:
    """Return `goals` and every step that they depend on, each once."""
    steps: dict[str, Step] = {}
    pending = list(goals)
    while pending:
        step = pending.pop()
        if step.key not in steps:
            steps[step.key] = step
            pending += step.prerequisites
    return list(steps.values())
