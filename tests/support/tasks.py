"""Tasks that are small enough for tests."""

from functools import cache

import eitbench
from eitbench.domain.circle import Circle
from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.models import training_data

INSIDE_DISK = Circle().contains(IMAGE_PIXELS)
TINY_TASK_TOML = """
name = "tiny"
mask = { kind = "submatrix", rate = 0.1 }
entries = ["mean", "gaussian"]

[dataset]
base = "disks"
setup = { boundary_nodes = 32 }
train = 40
validation = 8
test = 6
"""


def make_small_task(name, train=40, nodes=32, **fields):
    """Return a published task with few samples and, by default, a coarse mesh."""
    task = eitbench.load_task(name).resized(train=train, validation=8, test=6)
    setup = task.dataset.setup.replace_fields(boundary_nodes=nodes)
    return task.replace_fields(dataset=task.dataset.replace_fields(setup=setup), **fields)


get_training_set = cache(training_data.build_training_set)
