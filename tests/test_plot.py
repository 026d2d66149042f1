"""The plots draw the numbers that they are given."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import mprules_jax as mp
from mprules_jax import plot
from tests.helpers import close, random_flow


@pytest.fixture
def ax():
    return Figure().subplots()


def test_series_and_its_band(ax):
    assert plot.series(mp.MvNormalMeanCovariance([[0, 1], [0, 3]], np.diag([1, 4])), [5, 6], component=1, ax=ax) is ax
    close(ax.lines[0].get_xydata(), [[5, 1], [6, 3]])
    close(ax.collections[0].get_paths()[0].vertices[:, 1].max(), 3 + 2 * 1.644854)


def test_states_fill_the_axes(ax):
    plot.states(mp.Categorical([[0.25, 0.75], [0.25, 0.75]]), ax=ax)
    close([area.get_paths()[0].vertices[:, 1].max() for area in ax.collections], [0.25, 1])


def test_free_energy_leaves_out_the_padding(ax):
    plot.free_energy(SimpleNamespace(free_energy=[3, 2, 2, 2], iterations=2), ax=ax)
    close(ax.lines[0].get_xydata(), [[1, 3], [2, 2]])


def test_the_ellipse_is_the_message(ax):
    normal, algorithm = mp.MvNormalMeanCovariance([0, 1], np.eye(2)), mp.FlowApproximation(random_flow(2))
    out = mp.message(mp.Flow, "out", m={"in": normal}, algorithm=algorithm)
    ellipse = plot.flow(normal, algorithm, ax=ax).lines[0].get_xydata()
    close(out.log_prob(ellipse), out.log_prob(out.mean) - 0.5, 1e-4)
