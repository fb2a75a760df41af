"""Derivatives of the forward map, in every mode and order, against finite differences."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, functional, gradcheck, gradgradcheck
from torch.testing import assert_close

from eitbench import DtNSetup, ElectrodeSetup
from eitbench.domain.circle import generate_sunflower_mesh
from tests.physics.setups import SETUPS, draw_conductivities, parametrize_setups

# vmap warns when it has to loop over an operation.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")

STEP = 1e-6
SMALL_MESH = generate_sunflower_mesh(16, 20, iterations=3)
ELECTRODES = {
    "uneven": ([0.1, 1.3, 2.0, 3.3, 5.0], [0.3, 0.05, 0.7, 0.2, 0.4], [0.01, 0.1, 0.03, 1, 0.05]),
    "ends on nodes": (np.arange(4) * np.pi / 2, [np.pi / 4] * 4, [0.1] * 4),
}
assert_close_to_difference = partial(assert_close, rtol=1e-5, atol=1e-6)


def differentiate_numerically(function, point, direction):
    point = point.detach()
    forward, backward = function(point + STEP * direction), function(point - STEP * direction)
    return (forward - backward).detach() / (2 * STEP)


def make_loss(setup):
    weights = torch.randn(setup.shape, dtype=torch.float64)
    return lambda conductivity: (setup.forward(conductivity) * weights).square().sum()


def compute_gradient(loss, conductivity):
    conductivity = conductivity.detach().requires_grad_()
    return torch.autograd.grad(loss(conductivity), conductivity)[0]


def check_all_modes(function, inputs):
    options = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, inputs, check_forward_ad=True, **options)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@parametrize_setups
@pytest.mark.parametrize("method", ["forward", "jacobian"])
def test_setup_passes_gradcheck_and_gradgradcheck(setup, method):
    entries = torch.rand(setup.shape) < 10 / setup.measurable.numel()
    function = setup.forward if method == "forward" else partial(setup.jacobian, entries=entries)
    check_all_modes(function, draw_conductivities(setup.elements).requires_grad_())


@pytest.mark.parametrize(
    "setup",
    [DtNSetup(SMALL_MESH), ElectrodeSetup(SMALL_MESH, *ELECTRODES["uneven"])],
    ids=["dtn", "electrodes"],
)
def test_forward_passes_entrywise_gradcheck(setup):
    assert gradcheck(setup.forward, draw_conductivities(setup.elements, 1).requires_grad_())


@parametrize_setups
def test_forward_jvp_matches_finite_differences(setup):
    conductivity = draw_conductivities(setup.elements)
    direction = torch.randn_like(conductivity)
    expected = differentiate_numerically(setup.forward, conductivity, direction)
    with torch.no_grad(), forward_ad.dual_level():
        dual = setup.forward(forward_ad.make_dual(conductivity, direction))
        assert_close_to_difference(forward_ad.unpack_dual(dual).tangent, expected)
    for jvp in functional.jvp, torch.func.jvp:
        assert_close_to_difference(jvp(setup.forward, (conductivity,), (direction,))[1], expected)


@parametrize_setups
def test_forward_higher_derivatives_match_finite_differences(setup):
    conductivity, loss = draw_conductivities(setup.elements), make_loss(setup)
    direction = torch.randn_like(conductivity)

    def differentiate(function):
        return lambda point: torch.func.jvp(function, (point,), (direction,))[1]

    assert_close(torch.func.grad(loss)(conductivity), compute_gradient(loss, conductivity))
    hvp = differentiate_numerically(partial(compute_gradient, loss), conductivity, direction)
    assert_close_to_difference(functional.hvp(loss, conductivity, direction)[1], hvp)
    assert_close_to_difference(differentiate(torch.func.grad(loss))(conductivity), hvp)
    second = differentiate(differentiate(loss))
    assert_close_to_difference(second(conductivity), (hvp * direction).sum())
    third = (compute_gradient(second, conductivity) * direction).sum()
    assert_close_to_difference(third, differentiate_numerically(second, conductivity, direction))


@parametrize_setups
def test_jacobian_equals_jacrev_and_jacfwd(setup):
    conductivity = draw_conductivities(setup.elements, 1)
    entries = torch.rand(setup.shape) < 10 / setup.measurable.numel()
    for transform in torch.func.jacrev, torch.func.jacfwd:
        jacobian = transform(lambda row: setup.forward(row[None])[0, entries])(conductivity[0])
        assert_close(jacobian, setup.jacobian(conductivity, entries)[0])


@parametrize_setups
def test_vmap_equals_loop(setup):
    batches = draw_conductivities(setup.elements, 6).unflatten(0, (3, 2))
    entries = torch.rand(setup.shape) < 0.1

    def apply_normal_matrix(conductivity):
        linearisation = setup.linearise(conductivity)
        return linearisation.pull(linearisation.push(conductivity))

    for function in (
        setup.forward,
        partial(setup.jacobian, entries=entries),
        torch.func.grad(make_loss(setup)),
        apply_normal_matrix,
    ):
        expected = torch.stack([function(batch) for batch in batches])
        assert_close(torch.func.vmap(function)(batches), expected)
    with pytest.raises(ValueError, match="positive"):
        torch.func.vmap(setup.forward)(-batches)


@pytest.mark.parametrize("name", ["dtn", "adjacent"])
def test_unrolled_gauss_newton_gradient_matches_finite_differences(name):
    setup = SETUPS[name]
    entries = setup.measurable & (torch.rand(setup.shape) < 100 / setup.measurable.numel())
    truth = draw_conductivities(setup.elements, 1) ** 0.3
    data = setup.forward(truth)[:, entries]

    def compute_error(log_conductivity):
        for _ in range(3):
            conductivity = log_conductivity.exp()
            jacobian = setup.jacobian(conductivity, entries) * conductivity[:, None]
            residual = data - setup.forward(conductivity)[:, entries]
            system = jacobian @ jacobian.mT + 1e-3 * torch.eye(jacobian.shape[1])
            step = jacobian.mT @ torch.linalg.solve(system, residual)[..., None]
            log_conductivity = log_conductivity + step[..., 0]
        return (log_conductivity - truth.log()).square().sum()

    start, direction = 0.1 * torch.randn_like(truth), torch.randn_like(truth)
    expected = differentiate_numerically(compute_error, start, direction)
    assert expected.abs() > 0.01
    assert_close_to_difference((compute_gradient(compute_error, start) * direction).sum(), expected)


@parametrize_setups
def test_linearisation_is_differentiable_after_use_without_gradients(setup):
    indices = torch.tensor([[0, 1], [1, 0]])

    def use_linearisation(conductivity, weights):
        linearisation = setup.linearise(conductivity, indices, indices)
        with torch.no_grad():
            linearisation.jacobian(indices, indices)  # fills the caches
        return (
            linearisation.values,
            linearisation.jacobian(indices, indices),
            linearisation[-1].push(conductivity[:1]),
            linearisation.pull(weights),
        )

    weights = torch.randn(2, 2, 2, dtype=torch.float64, requires_grad=True)
    inputs = draw_conductivities(setup.elements).requires_grad_(), weights
    assert all(output.requires_grad for output in use_linearisation(*inputs))
    check_all_modes(use_linearisation, inputs)


def test_to_image_passes_gradcheck_and_gradgradcheck():
    setup = SETUPS["dtn"]
    conductivity = draw_conductivities(setup.elements).requires_grad_()
    assert_close(setup.to_image(conductivity), setup.to_image(conductivity.detach()))
    check_all_modes(lambda values: setup.to_image(values)[:, ::8, ::8].square(), conductivity)


def test_derivatives_cover_several_chunks_and_empty_batches(monkeypatch):
    setup = SETUPS["uneven"]
    conductivity, loss = draw_conductivities(setup.elements, 5), make_loss(setup)
    expected = compute_gradient(loss, conductivity)
    expected_jacobian = setup.jacobian(conductivity.clone().requires_grad_())
    monkeypatch.setattr(setup._operators.solver, "get_chunk_size", lambda *_: 2)
    assert_close(compute_gradient(loss, conductivity), expected)
    assert_close(torch.func.grad(loss)(conductivity), expected)
    assert_close(setup.jacobian(conductivity), expected_jacobian)
    assert compute_gradient(loss, conductivity[:0]).shape == (0, setup.elements)


def test_forward_backward_ignores_autocast():
    setup = SETUPS["adjacent"]
    conductivity, loss = draw_conductivities(setup.elements).float(), make_loss(setup)
    expected = compute_gradient(loss, conductivity), setup.jacobian(conductivity)
    with torch.autocast("cpu"):
        assert_close((compute_gradient(loss, conductivity), setup.jacobian(conductivity)), expected)


def test_setup_caches_outlive_a_transform():
    setup = DtNSetup(generate_sunflower_mesh(12, 9, iterations=1))
    conductivity = draw_conductivities(setup.elements)
    torch.func.grad(lambda point: setup.normalise(setup.forward(point)).sum())(conductivity)
    restored = pickle.loads(pickle.dumps(setup))
    np.testing.assert_array_equal(setup.background.numpy(), restored.background.numpy())


def make_electrode_tensors(name):
    return [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ELECTRODES[name]]


def test_electrode_setup_parameters_pass_gradcheck_and_gradgradcheck():
    def measure(conductivity, *electrodes):
        setup = ElectrodeSetup(SMALL_MESH, *electrodes)
        values = setup.forward(conductivity)
        return values, setup.normalise(values), setup.jacobian(conductivity)

    conductivity = draw_conductivities(len(SMALL_MESH.triangles)).requires_grad_()
    check_all_modes(measure, (conductivity, *make_electrode_tensors("uneven")))


@pytest.mark.parametrize("name", ELECTRODES)
@pytest.mark.parametrize("index", range(3), ids=["centres", "widths", "impedances"])
def test_electrode_setup_parameter_gradients_match_fixed_setups(name, index):
    conductivity = draw_conductivities(len(SMALL_MESH.triangles))

    def measure(parameter):
        electrodes = list(ELECTRODES[name])
        electrodes[index] = parameter
        return ElectrodeSetup(SMALL_MESH, *electrodes).forward(conductivity)

    parameter = make_electrode_tensors(name)[index]
    assert_close(measure(parameter), measure(parameter.detach().numpy()))
    direction = torch.randn_like(parameter)
    expected = differentiate_numerically(measure, parameter, direction)
    for jacobian in (
        functional.jacobian(measure, parameter, vectorize=True),
        torch.func.jacrev(measure)(parameter.detach()),
        torch.func.jacfwd(measure)(parameter.detach()),
    ):
        assert_close(jacobian @ direction, expected, rtol=1e-4, atol=1e-5)


def test_electrode_setup_copies_keep_gradients_and_pickles_keep_values():
    impedance = torch.tensor(0.1, requires_grad=True)
    setup = ElectrodeSetup(SMALL_MESH, *ELECTRODES["uneven"][:2], impedance)
    with torch.no_grad():
        background = setup.background.detach()
    for derived in copy.deepcopy(setup), setup.refined():
        assert torch.autograd.grad(derived.background[0, 0], impedance, retain_graph=True)[0] > 0
    restored = pickle.loads(pickle.dumps(setup))
    assert_close(restored.forward(torch.ones(1, setup.elements).double())[0], background)


def test_electrode_setup_rejects_unsupported_derivatives():
    centres = torch.tensor([[0.0, 3.0], [1.0, 4.0]])
    with pytest.raises(ValueError, match="cannot vmap"):
        torch.func.vmap(lambda row: ElectrodeSetup(SMALL_MESH, row, 0.1, 0.1).background)(centres)
    pattern = torch.tensor([[1.0], [-1.0]], requires_grad=True)
    with pytest.raises(ValueError, match="currents must not require gradients"):
        ElectrodeSetup(SMALL_MESH, centres[0], 0.1, 0.1, currents=pattern)
