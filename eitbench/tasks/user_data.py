"""Definition of the phantoms or masks that a user supplies as an array or as a function."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, PrivateAttr, model_validator

from eitbench.errors import UsageError
from eitbench.tasks.base import Spec

if TYPE_CHECKING:
    import numpy as np


class FunctionCache:
    """A slot for a loaded user function. A pickled or deep-copied cache is empty."""

    function: Callable[..., Any] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FunctionCache, ()


@dataclass(frozen=True)
class UserContent:
    """The source code or the array rows of a user's file.

    No field takes part in comparisons, because the definition's `sha256` identifies the content.

    Attributes:
        file: The path of the file; empty if the content is absent.
        code: The source code of a Python file.
        rows: Consecutive rows of an array, one for each phantom or mask.
        first_row: The index of `rows[0]` in the file's array.
        function_cache: Where the loaded function is kept. Without one, each use loads it again.
    """

    file: str = field(compare=False)
    code: bytes = field(default=b"", compare=False)
    rows: "np.ndarray | None" = field(default=None, compare=False)
    first_row: int = field(default=0, compare=False)
    function_cache: FunctionCache | None = field(default=None, compare=False)


class UserData(Spec):
    """A user's array or function, identified by its hash.

    The content is a private attribute. It is pickled for workers but is never dumped to JSON, so
    a definition that is read from a result file cannot run a function.

    Attributes:
        sha256: The hash of the Python source, or of the array's values.
        function: The name of the function; None for an array.
        count: The number of rows of the array; None for a function.
    """

    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    function: str | None = Field(None, pattern=r"^\w+$", max_length=200)
    count: int | None = Field(None, ge=1)

    _content: UserContent = PrivateAttr(UserContent(""))

    @model_validator(mode="after")
    def _check_function_or_count(self) -> Self:
        if (self.function is None) == (self.count is None):
            raise ValueError("exactly one of `function` and `count` must be set")
        return self

    @property
    def has_content(self) -> bool:
        """Whether `content` is available."""
        return bool(self._content.file)

    @property
    def content(self) -> UserContent:
        """The code or rows. Raises a `UsageError` unless the task was loaded from its file."""
        if not self.has_content:
            raise UsageError(
                "this task's user-defined phantoms and masks are available only with its task "
                "file: pass the path of the TOML file as the task"
            )
        return self._content

    @property
    def label(self) -> str:
        """The file and, if there is one, the function, for error messages."""
        return f"{self.content.file}: {self.function}" if self.function else self.content.file

    def with_content(self, content: UserContent) -> Self:
        """Return a copy that holds `content`."""
        copy = self.model_copy()
        copy._content = content
        return copy

    def restrict_to_rows(self, rows: range) -> Self:
        """Return a copy that holds only the content needed to produce `rows`."""
        if not rows:
            return self.with_content(UserContent(""))
        if self.content.rows is None:
            return self
        selected_rows = self.content.rows[rows.start : rows.stop]
        return self.with_content(replace(self.content, rows=selected_rows, first_row=rows.start))

    def get_row(self, index: int) -> "np.ndarray":
        """Return the row that has this index in the file's array."""
        assert self.content.rows is not None
        return self.content.rows[index - self.content.first_row]
