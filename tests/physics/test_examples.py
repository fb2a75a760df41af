"""The scripts in examples/, shortened, and the code of docs/physics.md."""

import re
import runpy

from tests.support.files import ROOT


def load_example(script_name, function_name):
    return runpy.run_path(ROOT / "examples" / script_name)[function_name]


def test_gradient_descent_example_reduces_error():
    errors = load_example("gradient_descent.py", "reconstruct_conductivity")(step_count=40)
    assert errors[-1] < 0.8 * errors[0]


def test_unrolled_network_example_reduces_held_out_loss():
    train = load_example("unrolled_network.py", "train_unrolled_network")
    initial_loss, final_loss = train(step_count=10, batch_size=1)
    assert final_loss < 0.9 * initial_loss


def test_electrode_positions_example_reduces_posterior_variance():
    centres, variances = load_example("electrode_positions.py", "optimise_positions")(step_count=15)
    assert variances[-1] < variances[0] - 0.01
    assert centres.sin().mean() > 0.1  # the electrodes move towards the region, at the top


def test_physics_manual_code_runs():
    text = (ROOT / "docs" / "physics.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
