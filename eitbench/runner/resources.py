"""The options that decide where a run's steps execute. None of them changes a score."""

import os
from typing import Self

from pydantic import Field, model_validator

from eitbench.tasks.base import Spec

DEFAULT_WAIT_SECONDS = 600
DEFAULT_CHECKPOINT_SECONDS = 60


class Resources(Spec):
    """The execution options of `eitbench run`."""

    serial: bool = False
    address: str | None = None  # of a Ray cluster; by default a private Ray is started
    cores: int | None = Field(None, ge=1)  # of that private Ray
    threads: int | None = Field(None, ge=1)  # for each fit and prediction
    gpu_share: float | None = Field(None, ge=0, le=1)  # for each step that uses a GPU
    timeout: float | None = Field(None, gt=0)  # seconds for each fit and prediction shard
    wait: float = Field(DEFAULT_WAIT_SECONDS, ge=0)  # seconds, for a node that can hold a step
    checkpoint_seconds: float = Field(DEFAULT_CHECKPOINT_SECONDS, ge=0)

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        if self.serial and (self.address or self.timeout or self.cores):
            raise ValueError("serial excludes address, cores and timeout, which need Ray")
        if self.address and self.cores:
            raise ValueError(
                "address excludes cores: a cluster's cores are set where its nodes start"
            )
        return self

    @property
    def is_local(self) -> bool:
        """Whether all steps run on this machine."""
        return self.serial or not resolve_cluster_address(self.address)


def resolve_cluster_address(address: str | None) -> str | None:
    """Return `address`, or else $RAY_ADDRESS. Return None if that selects a private Ray."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address
