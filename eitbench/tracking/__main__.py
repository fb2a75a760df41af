"""The subprocess that `Tracker` starts. Importing MLflow is most of its work in a short run."""

import gc
import os
import sys

#: MLflow imports these slow modules if they are installed, but its client does not need them.
OPTIONAL_MODULES = "pandas", "polars", "pyarrow"

if __name__ == "__main__":
    gc.disable()  # importing allocates many objects and creates no garbage
    # The plugin of an external store may need them.
    blocked_modules = () if os.environ["MLFLOW_TRACKING_URI"] else OPTIONAL_MODULES
    sys.modules.update(dict.fromkeys(blocked_modules))  # type: ignore[arg-type]
    from eitbench.tracking.synchroniser import serve_requests

    gc.freeze()
    gc.enable()
    serve_requests(*sys.argv[1:])
