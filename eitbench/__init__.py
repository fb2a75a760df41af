"""A benchmark for electrical impedance tomography from sparse measurements.

Names are imported on first use, so that `import eitbench` does not pay for torch or Ray.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
