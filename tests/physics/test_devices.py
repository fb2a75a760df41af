"""Conditions for CUDA graph capture, checked on the meta device, where reading a value raises."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from eitbench import Domain, DtNSetup, ElectrodeSetup, sample_images
from eitbench.domain.circle import generate_sunflower_mesh
from eitbench.domain.polygon import Polygon

DISK_MESH = generate_sunflower_mesh(16, 20, iterations=3)
SQUARE = Polygon([[-1, -1], [1, -1], [1, 1], [-1, 1]])
SETUPS = {
    "disk": DtNSetup(DISK_MESH),
    "square": DtNSetup(Domain(SQUARE, SQUARE.generate_mesh(16))),
    "electrodes": ElectrodeSetup(DISK_MESH, np.arange(8) * np.pi / 4, 0.3, 0.01, noise_floor=0.1),
}


class RejectHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, outputs)) if torch.is_tensor(leaf)]
        assert all(tensor.is_meta for tensor in tensors), f"{operator} uses a host tensor"
        assert operator is not torch.ops.aten._linalg_check_errors.default
        return outputs


def call_all_methods(setup, conductivity, indices):
    values = setup.forward(conductivity)
    reference = setup.get_background(values)
    for method in setup.scale, setup.model_scale, setup.noise_profile:
        method(reference)
    setup.denormalise(setup.normalise(values), reference)
    for receivers in indices, indices.clone():
        linearisation = setup.linearise(conductivity, receivers, indices)
        linearisation.pull(linearisation.push(conductivity))
        linearisation[0].jacobian(indices[0], indices[1])
        linearisation[:2].jacobian(indices, indices)
        assert linearisation.potentials[0].shape == (2, len(setup.mesh.nodes), 3)
    images = setup.to_image(conductivity)
    sample_images(images, images[:, :5, :2], images[:, :2, :2], setup.domain)
    total = values.sum() + setup.to_elements(images).sum()
    if conductivity.requires_grad:
        total.backward()


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_setup_needs_no_host_after_warmup(setup, requires_grad, monkeypatch):
    conductivity = torch.ones(2, setup.elements, device="meta", requires_grad=requires_grad)
    indices = torch.zeros(2, 3, dtype=torch.long, device="meta")
    call_all_methods(setup, conductivity, indices)
    for constructor in "tensor", "as_tensor", "from_numpy":  # these bypass the dispatcher
        monkeypatch.setattr(torch, constructor, lambda *_, **__: pytest.fail("host copy"))
    with RejectHostTensors():
        call_all_methods(setup, conductivity, indices)
