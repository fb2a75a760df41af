"""The pixel grids of predictions. Both cover [-1, 1]², with row 0 at the top."""

import numpy as np

IMAGE_SIZE = 128
IMAGE_SPACING = 2 / (IMAGE_SIZE - 1)
#: The (x, y) of each pixel of a conductivity image. The outermost lie on the square's edge.
IMAGE_PIXELS = np.stack(
    np.meshgrid(np.linspace(-1, 1, IMAGE_SIZE), np.linspace(1, -1, IMAGE_SIZE)), axis=-1
)

CLASS_IMAGE_SIZE = 256
_CLASS_CENTRES = (np.arange(CLASS_IMAGE_SIZE) + 0.5) * 2 / CLASS_IMAGE_SIZE - 1
#: The (x, y) of each pixel centre of a segmentation, whose pixels tile the square.
CLASS_PIXELS = np.stack(np.meshgrid(_CLASS_CENTRES, -_CLASS_CENTRES), axis=-1).astype(np.float32)
