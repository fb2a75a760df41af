"""Definitions of datasets, masks and tasks. Importing this module loads neither torch nor SciPy."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, AliasChoices, Field, field_validator, model_validator

from eitbench.errors import UsageError, make_unknown_name_error
from eitbench.io.files import PACKAGE_DIRECTORY, compute_digest
from eitbench.metrics.registry import METRICS
from eitbench.tasks.base import LoadableSpec, Name, Spec
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.user_data import UserData

if TYPE_CHECKING:
    from eitbench.physics.setup import Setup

Split = Literal["train", "validation", "test"]
ScoredSplit = Literal["validation", "test"]

#: Part of every fingerprint. It must rise if the samples of an unchanged definition change.
GENERATOR_VERSION = 1
MESH_HASH = compute_digest((PACKAGE_DIRECTORY / "domain" / "disk-128.npz").read_bytes())
#: The order of the splits in a phantom file. `train` is last, so its size moves no other split.
FILE_SPLIT_ORDER: tuple[Split, ...] = "test", "validation", "train"
MAX_SCORED_SAMPLES = 10_000  # limits the size of a result file
MAX_EMPTY_MASK_PROBABILITY = 1e-7
ELECTRODES_PER_READING = 4  # a current pair and a voltage pair
#: Voltage pairs that share an electrode with an adjacent current pair: itself and two neighbours.
DRIVEN_PAIR_COUNT = 3
ROUNDING_TOLERANCE = 1e-9  # keeps an exact integer from being rounded down


def _check_bounds(bounds: tuple[Any, Any]) -> tuple[Any, Any]:
    if not 0 < bounds[0] <= bounds[1]:
        raise ValueError(f"must be [low, high] with 0 < low <= high, not {list(bounds)}")
    return bounds


def _check_ranking_metric(name: str) -> str:
    ranking_names = [metric.name for metric in METRICS.values() if metric.loss]
    if name not in ranking_names:
        raise ValueError(f"must be one of {', '.join(ranking_names)}, not {name!r}")
    return name


NoiseLevel = Annotated[float, Field(ge=0, le=1)]
Bounds = Annotated[tuple[float, float], AfterValidator(_check_bounds)]
InclusionCount = Annotated[int, Field(le=20)]


class Phantoms(Spec):
    """A distribution of conductivities.

    Attributes:
        family: The generator. "own" stands for a user's file.
        count: The least and the greatest number of inclusions, for "disks".
        radius: The bounds of an inclusion's radius, for "disks".
        conductivity: The bounds of an inclusion's conductivity, for "disks" and "rectangles".
            The background has conductivity 1.
        own: The user's array or function, for "own".
    """

    family: Literal[
        "disks",
        "shepp-logan",
        "shepp-logan-small",
        "polygons",
        "rectangles",
        "tank",
        "tank-small",
        "thorax",
        "own",
    ]
    count: Annotated[tuple[InclusionCount, InclusionCount], AfterValidator(_check_bounds)] = (2, 5)
    radius: Bounds = (0.2, 0.4)
    conductivity: Bounds = (2, 8)
    own: UserData | None = None

    @model_validator(mode="after")
    def _check_user_data(self) -> Self:
        if (self.family == "own") != bool(self.own):
            raise ValueError('define your own phantoms with `file = "NAME"`, and no `family`')
        return self

    def restrict_to_rows(self, rows: range) -> Self:
        """Return a copy that holds only the user data needed to produce `rows`."""
        return self.replace_fields(own=self.own.restrict_to_rows(rows)) if self.own else self


class Measured(Spec):
    """A reference to one part of a measured dataset, such as one level of KTC2023."""

    name: Name
    part: int = Field(ge=1)


class Dataset(Spec):
    """A setup, a distribution of phantoms, and the sizes of the three splits.

    Attributes:
        name: The dataset's name, which does not enter the fingerprint.
        description: A sentence for listings, which does not enter the fingerprint.
        seed: The seed of all phantoms, test masks and test noise.
        setup: The domain and the measurement model.
        fine: Whether readings are simulated on a refined mesh, which methods never receive.
        phantoms: The phantoms of all splits, unless `test_phantoms` is set.
        test_phantoms: Other phantoms for the test split.
        measured: The measurements that replace the simulated test split.
        test_seed: A separate seed for the test split, which leaves the other splits unchanged.
        symmetric: Whether the phantoms' distribution is invariant under rotation and reflection.
        train: The number of training samples.
        validation: The number of validation samples.
        test: The number of test samples.
    """

    name: Name
    description: str = ""
    seed: int = Field(ge=0)
    setup: SetupSpec = SetupSpec()
    fine: bool = False
    phantoms: Phantoms
    test_phantoms: Phantoms | None = None
    # In format 1, stored definitions and fingerprints call a part of KTC2023 `ktc_level`.
    measured: Measured | None = Field(None, validation_alias=AliasChoices("measured", "ktc_level"))
    test_seed: int | None = Field(None, ge=0)
    symmetric: bool = False
    train: int = Field(ge=2, le=1_000_000)
    validation: int = Field(ge=1, le=100_000)
    test: int = Field(ge=1, le=MAX_SCORED_SAMPLES)

    @field_validator("measured", mode="before")
    @classmethod
    def _convert_ktc_level(cls, value: Any) -> Any:
        return Measured(name="ktc2023", part=value) if isinstance(value, int) else value

    @model_validator(mode="after")
    def _check_phantom_count(self) -> Self:
        for split in reversed(FILE_SPLIT_ORDER):
            user_data = self.get_phantoms(split).own
            required_count = self.get_first_row(split) + getattr(self, split)
            if user_data and user_data.count and required_count > user_data.count:
                raise ValueError(
                    f"the file has {user_data.count} phantoms, but its splits take "
                    f"{required_count}: set `train`, `validation` and `test`"
                )
        return self

    def get_fingerprint_fields(self) -> dict[str, Any]:
        """Return the fields that enter a task's fingerprint."""
        fields = self.dump_non_default_fields("name", "description")
        if self.measured and self.measured.name == "ktc2023":
            fields["ktc_level"] = fields.pop("measured")["part"]
        return fields

    def get_phantoms(self, split: Split) -> Phantoms:
        """Return the phantom distribution of `split`."""
        return self.test_phantoms if split == "test" and self.test_phantoms else self.phantoms

    def get_seed(self, split: Split) -> int:
        """Return the seed of `split`."""
        return self.test_seed if split == "test" and self.test_seed is not None else self.seed

    def get_indices(self, split: Split, limit: int | None = None) -> range:
        """Return the indices of the samples of `split`, or of its first `limit` samples.

        Raises:
            UsageError: The split is unknown, or `limit` is below 1.
        """
        if split not in get_args(Split):
            raise make_unknown_name_error("split", split, get_args(Split))
        if limit is not None and limit < 1:
            raise UsageError(f"the limit must be at least 1, not {limit}")
        return range(getattr(self, split))[:limit]

    def get_scored_indices(self, split: ScoredSplit, limit: int | None = None) -> range:
        """Return the indices of the samples that one result covers.

        Raises:
            UsageError: The split cannot be scored, or has too many samples for a result file.
        """
        if split not in get_args(ScoredSplit):
            raise make_unknown_name_error("split to score", split, get_args(ScoredSplit))
        indices = self.get_indices(split, limit)
        if len(indices) > MAX_SCORED_SAMPLES:
            raise UsageError(
                f"a result holds up to {MAX_SCORED_SAMPLES} samples, but the {split} split has "
                f"{len(indices)}: set a limit"
            )
        return indices

    def is_split_finite(self, split: Split) -> bool:
        """Return whether the samples of `split` come from a file, so that no more can be drawn."""
        user_data = self.get_phantoms(split).own
        is_measured = split == "test" and self.measured is not None
        return is_measured or bool(user_data and user_data.count)

    def get_first_row(self, split: Split) -> int:
        """Return the row at which `split` starts in its phantom file, or 0 if it has no file."""
        user_data = self.get_phantoms(split).own
        if user_data is None or user_data.count is None:
            return 0
        preceding_splits = FILE_SPLIT_ORDER[: FILE_SPLIT_ORDER.index(split)]
        return sum(
            getattr(self, preceding)
            for preceding in preceding_splits
            if self.get_phantoms(preceding).own == user_data
        )

    def restrict_user_phantoms(self, split: Split = "test", indices: range = range(0)) -> Self:
        """Return a copy that holds a user's phantoms only for `indices` of `split`.

        By default it holds none. A step thus receives no test phantom that it does not need.
        """
        offset = self.get_first_row(split)
        rows = range(offset + indices.start, offset + indices.stop)
        used_field = "test_phantoms" if split == "test" and self.test_phantoms else "phantoms"
        restricted_fields = {
            name: phantoms.restrict_to_rows(rows if name == used_field else range(0))
            for name in ("phantoms", "test_phantoms")
            if (phantoms := getattr(self, name))
        }
        return self.model_copy(update=restricted_fields)

    def hash_split(self, split: Split) -> str:
        """Hash all that determines the samples of `split`, so that equal splits share a cache."""
        measured = None
        if self.measured:
            # All parts of a measured dataset have the same simulated splits.
            measured = self.measured.dump_all_fields() if split == "test" else self.measured.name
        simulation = (
            self.setup.dump_all_fields(),
            self.fine,
            self.get_phantoms(split).dump_all_fields(),
        )
        origin = self.get_seed(split), self.get_first_row(split)
        return compute_digest(GENERATOR_VERSION, MESH_HASH, simulation, measured, origin, split)


class Mask(Spec):
    """A distribution of masks, each of which selects the observed readings of one sample.

    Attributes:
        kind: The sampling scheme. "own" stands for a user's file.
        rate: The nominal fraction of the readings that is observed.
        electrodes: For "dropped", the number of electrodes that are removed, from electrode 1 on.
        own: The user's array or function, for "own".
    """

    kind: Literal[
        "full", "submatrix", "random", "hierarchical", "arc", "even", "dropped", "own"
    ] = "full"
    rate: float = Field(1, gt=0, le=1)
    electrodes: int = Field(0, ge=0)
    own: UserData | None = None

    @model_validator(mode="after")
    def _check_fields_of_kind(self) -> Self:
        if self.kind in ("full", "dropped") and self.rate != 1:
            raise ValueError(f"the {self.kind} mask takes no `rate`, but {self.rate:g} is given")
        if self.kind != "dropped" and self.electrodes:
            raise ValueError(f"only the dropped mask takes `electrodes`, not the {self.kind} mask")
        if (self.kind == "own") != bool(self.own):
            raise ValueError('define your own masks with `file = "NAME"`, and no `kind`')
        return self

    @property
    def hides(self) -> bool:
        """Whether a mask can leave a measurable reading unobserved."""
        has_unknown_rate = bool(self.own and self.own.function)
        return self.rate < 1 or self.electrodes > 0 or has_unknown_rate

    def count_terminals(self, available: int) -> int:
        """Return ⌊√rate · available⌋: how many terminals a submatrix, arc or even mask selects."""
        return math.floor(math.sqrt(self.rate) * available + ROUNDING_TOLERANCE)

    def can_be_empty(self, setup: SetupSpec) -> bool:
        """Return whether a sample's mask on `setup` might select no measurable reading."""
        receiver_count, source_count = setup.shape
        electrodes = setup.electrodes
        if self.own:
            return False  # a user's masks are validated one by one
        if self.kind == "dropped":
            return electrodes is None or electrodes.count - self.electrodes < ELECTRODES_PER_READING
        excluded_per_source = DRIVEN_PAIR_COUNT if electrodes and not electrodes.driven else 0
        if self.kind in ("submatrix", "arc", "even"):
            return self.count_terminals(source_count) < max(1, excluded_per_source)
        if self.kind == "hierarchical" and not excluded_per_source:
            return False
        reading_count = max(1, receiver_count - excluded_per_source) * source_count
        return (1 - self.rate) ** reading_count > MAX_EMPTY_MASK_PROBABILITY


class Task(LoadableSpec):
    """A dataset, a distribution of masks and a noise level, with a frozen test set.

    `load_task` returns one. It is immutable.

    Attributes:
        name: The task's name, which does not enter the fingerprint.
        dataset: The setup, the phantoms and the sizes of the splits.
        mask: The distribution of the masks that select the observed readings.
        noise: The relative standard deviation of the noise on the test split, such as 0.05.
        train_noise: The same for the training and validation splits. None means `noise`.
        metric: The name of the metric that ranks the task.
        entries: The entries that `run` scores when it is given no method.
        custom: True unless the task is a published one. Custom tasks are never ranked.
    """

    name: Name
    dataset: Dataset
    mask: Mask = Mask()
    noise: NoiseLevel = 0
    train_noise: NoiseLevel | None = None
    metric: Annotated[str, AfterValidator(_check_ranking_metric)] = "re"
    entries: tuple[str, ...] = ("background", "mean", "gaussian", "irgn")
    custom: bool = True

    @model_validator(mode="after")
    def _check_mask(self) -> Self:
        receiver_count, source_count = self.dataset.setup.shape
        needs_square_matrix = self.mask.kind not in ("full", "random", "dropped", "own")
        if needs_square_matrix and receiver_count != source_count:
            raise ValueError(
                f"the {self.mask.kind} mask needs a square matrix, but the setup measures "
                f"{receiver_count}×{source_count} readings"
            )
        if self.mask.can_be_empty(self.dataset.setup):
            raise ValueError(
                f"under the {self.mask.kind} mask at rate {self.mask.rate:g}, some samples could "
                "have nothing observed: choose a mask that observes more readings"
            )
        return self

    @property
    def fitting_noise(self) -> float:
        """The noise level of the training and validation splits."""
        return self.noise if self.train_noise is None else self.train_noise

    def noise_of(self, split: Split) -> float:
        """Return the noise level of a split.

        Args:
            split: "train", "validation" or "test".

        Returns:
            `noise` for the test split, and `fitting_noise` for the other two.
        """
        return self.noise if split == "test" else self.fitting_noise

    @property
    def scores(self) -> str:
        """The kind of answer that the ranking metric scores: "image" or "classes"."""
        return METRICS[self.metric].answer

    @property
    def fingerprint(self) -> str:
        """A hash of the definition. No computed value enters it, so it is equal on all machines."""
        observation = (
            self.mask.dump_non_default_fields(),
            float(self.noise),
            float(self.fitting_noise),
        )
        dataset = self.dataset.get_fingerprint_fields()
        return compute_digest(GENERATOR_VERSION, MESH_HASH, dataset, observation, self.metric)

    @property
    def has_user_functions(self) -> bool:
        """Whether a user's function draws its phantoms or its masks."""
        specs = self.dataset.phantoms, self.dataset.get_phantoms("test"), self.mask
        return any(spec.own and spec.own.function for spec in specs)

    @property
    def setup(self) -> "Setup":
        """The domain and the measurement model that methods receive."""
        from eitbench.tasks.setups import get_shared_setup

        return get_shared_setup(self.dataset.setup)

    def without_phantoms(self) -> "Task":
        """Drop the content of a user's phantom file, for a step that is given its samples.

        Returns:
            An equal task, from which user-defined phantoms can no longer be drawn.
        """
        return self.model_copy(update={"dataset": self.dataset.restrict_user_phantoms()})

    def resized(self, **sizes: int) -> "Task":
        """Change the number of samples in some of the splits.

        Args:
            **sizes: Any of `train`, `validation` and `test`.

        Returns:
            A custom task named "resized-NAME".

        Raises:
            ValueError: A size is out of range, or a keyword is not a field of the dataset.
        """
        dataset = self.dataset.replace_fields(**sizes)
        return self.replace_fields(name=f"resized-{self.name}", dataset=dataset, custom=True)
