"""The steps of blends, against the formulas that they stand for."""

import numpy as np
import pytest

from tabserve.engine.algebra import Linear
from tabserve.engine.blends import Network, Pool, Ramps
from tabserve.engine.links import Softmax
from tabserve.errors import BundleError


@pytest.mark.parametrize("rows", [0, 1, 7, 8, 50])
def test_a_network_answers_alike_for_few_rows_and_many(rows):
    rng = np.random.default_rng(rows)
    first, last = rng.normal(size=(20, 5)), rng.normal(size=(3, 20))
    x, bias = rng.normal(size=(rows, 5)) * 50, rng.normal(size=20)
    hidden = x @ first.T + bias
    expected = (hidden * (1 + np.tanh(hidden / 2)) / 2) @ last.T + 1
    network = Network((Linear(first, bias), Linear(last, np.ones(3))))
    assert network.check(5) == 3
    np.testing.assert_allclose(network.run(x), expected, atol=1e-9)


def test_ramps_are_straight_between_their_knots_and_flat_beyond():
    x = np.array([[-1e30], [0.5], [2.0], [1e30]])
    ramps = Ramps(np.array([0, 0]), np.array([[0.0, 1, 4], [1, 2, 2]]), np.array([-1.0]), True)
    assert ramps.run(x).tolist() == [[-1, 0, 0], [1, 0.5, 0], [4, 1, 0.5], [5, 1, 1]]


def test_a_pool_weighs_the_logs_of_its_members():
    x, members = np.random.default_rng(0).normal(size=(4, 3)), (Softmax(), Softmax(2.0))
    first, second = (np.log(member.run(x) + 0.01) for member in members)
    np.testing.assert_allclose(
        Pool(members, np.array([0.3, 2]), 0.01).run(x), 0.3 * first + 2 * second
    )


@pytest.mark.parametrize(
    "step",
    [
        Network(()),
        Network((Softmax(),)),
        Network((Linear(np.ones((4, 2)), np.ones(4)), Linear(np.ones((1, 5)), np.ones(1)))),
        Ramps(np.array([2]), np.ones((1, 3)), np.ones(2), False),
        Ramps(np.array([1]), np.ones((1, 2)), np.ones(2), False),
        Pool((Softmax(),), np.ones(2), 0.0),
    ],
)
def test_a_step_that_would_read_out_of_bounds_is_refused(step):
    with pytest.raises(BundleError):
        step.check(2)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("filled", range(10))
def test_a_network_may_skip_the_inputs_that_are_zero(precision, filled):
    rng = np.random.default_rng(filled)
    weights = rng.normal(size=(6, 9)).astype(precision).astype(float)
    x = rng.permuted(rng.normal(size=(3, 9)) * (np.arange(9) < filled), axis=1)
    found = Network((Linear(weights, np.ones(6)),)).run(x)
    np.testing.assert_allclose(found, x @ weights.T + 1, rtol=0, atol=1e-13)
