"""The built-in phantom families. Each draws one conductivity and evaluates it at points x + iy.

The order of a family's random draws is part of its definition: changing it changes the samples.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from eitbench.data.phantoms.disks import draw_disks
from eitbench.data.phantoms.polygons import draw_polygon
from eitbench.data.phantoms.rectangles import draw_rectangles
from eitbench.data.phantoms.shepp_logan import draw_head, draw_small_head
from eitbench.data.phantoms.tank import draw_small_tank_objects, draw_tank_objects
from eitbench.data.phantoms.thorax import draw_thorax
from eitbench.tasks.specs import Phantoms

#: Maps (definition, the sample's generator, the sample's index, n points) to n conductivities.
PhantomSampler = Callable[[Phantoms, Generator, int, np.ndarray], np.ndarray]

PHANTOM_SAMPLERS: dict[str, PhantomSampler] = {
    "disks": draw_disks,
    "shepp-logan": draw_head,
    "shepp-logan-small": draw_small_head,
    "polygons": draw_polygon,
    "rectangles": draw_rectangles,
    "tank": draw_tank_objects,
    "tank-small": draw_small_tank_objects,
    "thorax": draw_thorax,
}
