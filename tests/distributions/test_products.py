"""Products, their normalisers, and divergences, against numerical integration."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats

import mprules_jax as mp
from tests.helpers import close, finite_gradient, near, random_covariance, same

N, V = mp.NormalMeanVariance, mp.MvNormalMeanCovariance
FORMS = [N, mp.NormalMeanPrecision, mp.NormalWeightedMeanPrecision]
MV_FORMS = [V, mp.MvNormalMeanPrecision, mp.MvNormalWeightedMeanPrecision, mp.MvNormalMeanPrecisionRoot]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FORMS, FORMS)))
def test_normals_in_any_forms(first, second):
    both, evidence = mp.product_with_evidence(mp.convert(N(1, 2), first), mp.convert(N(4, 1), second))
    assert type(both) is first
    same(both, N(3, 2 / 3))
    close(evidence, stats.norm(1, 3**0.5).logpdf(4))


@pytest.mark.parametrize(("first", "second"), list(itertools.product(MV_FORMS, MV_FORMS)))
def test_multivariate_normals_in_any_forms(first, second, x64):
    rng, size = np.random.default_rng(0), 3 if first is second else 5
    (a, b), (p, q) = rng.normal(size=(2, size)), (random_covariance(rng, size) for _ in range(2))
    both, evidence = mp.product_with_evidence(mp.convert(V(a, p), first), mp.convert(V(b, q), second))
    gain = p @ np.linalg.inv(p + q)
    assert type(both) is first
    same(both, V(a + gain @ (b - a), p - gain @ p), 1e-10)
    close(evidence, stats.multivariate_normal(a, p + q).logpdf(b), 1e-10)


@pytest.mark.parametrize(
    ("make", "grid"),
    [
        (lambda: [mp.GammaShapeScale(3, 2), mp.GammaShapeRate(2.5, 1), mp.GammaShapeRate(1.5, 0)], (1e-9, 60)),
        (
            lambda: [
                mp.ExponentialLinearQuadratic(1, 5, -1, 0.1),
                N(0, 2),
                mp.ExponentialLinearQuadratic(-1, 1, 1, 0),
                N(1, 9),
            ],
            (-15, 15),
        ),
        (lambda: [mp.NormalWeightedMeanPrecision(0.5, 0), N(1, 2)], (-20, 20)),
        (lambda: [mp.ExponentialLinearQuadratic(1, 2, -1, 0), mp.flat_like(N(0, 1))], (-10, 90)),
    ],
)
def test_scalar_products_by_integration(make, grid, x64):
    factors, grid = make(), np.linspace(*grid, 200001)
    density = np.exp(sum(np.asarray(factor.log_prob(grid)) for factor in factors))
    mass, first, second = (integrate.trapezoid(density * grid**power, grid) for power in range(3))
    both, evidence = mp.product_with_evidence(*factors)
    close([evidence, both.mean, both.variance], [np.log(mass), first / mass, second / mass - (first / mass) ** 2], 5e-5)


def test_dirichlet_evidence_and_divergence(x64):
    a, b = mp.DirichletCollection([[2, 3], [4, 1.5]]), mp.DirichletCollection([[3, 2], [2, 5]])
    pairs = [(stats.beta(2, 4), stats.beta(3, 2)), (stats.beta(3, 1.5), stats.beta(2, 5))]
    close(mp.product_with_evidence(a, b)[1], sum(np.log(p.expect(q.pdf)) for p, q in pairs), 1e-7)
    close(mp.kl_divergence(a, b), sum(-p.entropy() - p.expect(q.logpdf) for p, q in pairs), 1e-7)


def test_divergences(x64):
    for q, p, peers in (
        (N(1, 2), mp.NormalMeanPrecision(0, 4), (stats.norm(1, 2**0.5), stats.norm(0, 0.5))),
        (mp.GammaShapeRate(3, 2), mp.GammaShapeScale(20, 0.1), (stats.gamma(3, scale=0.5), stats.gamma(20, scale=0.1))),
    ):
        close(mp.kl_divergence(q, p), -peers[0].entropy() - peers[0].expect(peers[1].logpdf), 1e-7)
    close(
        mp.kl_divergence(mp.Categorical([0, 0.3, 0.7]), mp.Categorical([0.2, 0.2, 0.6])),
        stats.entropy([0, 3, 7], [2, 2, 6]),
    )
    assert mp.kl_divergence(mp.Categorical([0.5, 0.5]), mp.Categorical([0, 1])) == np.inf
    q, p = (random_covariance(np.random.default_rng(seed), 3) for seed in range(2))
    expected = (np.trace(np.linalg.solve(p, q + 1)) - 3 + np.log(np.linalg.det(p) / np.linalg.det(q))) / 2
    for form in MV_FORMS:
        close(
            mp.kl_divergence(mp.convert(V(np.ones(3), q), form), mp.convert(V(np.zeros(3), p), form)), expected, 1e-10
        )


def test_a_point_mass_picks_the_density():
    point, evidence = mp.product_with_evidence(mp.Categorical([0.2, 0, 0.8]), mp.PointMass.category(2, 3))
    close(point.value, [0, 0, 1])
    close(evidence, np.log(0.8))
    close(mp.product_with_evidence(mp.PointMass([1, 2]), N([0, 1], 1))[1], stats.norm.logpdf([1, 1]))


def test_exclusive_categories_give_a_flat_product_and_no_evidence():
    both, evidence = mp.product_with_evidence(mp.Categorical([1, 0]), mp.Categorical([0, 1]))
    close(both.probs, [0.5, 0.5])
    assert evidence == -np.inf


def test_tiny_concentrations_survive_a_message_with_no_counts(dtype):
    prior, gamma = mp.DirichletCollection(np.full((2, 2), 1e-8)), mp.GammaShapeRate(1e-8, 1e-8)
    close(mp.product(prior, mp.flat_like(prior)).concentration, 1e-8)
    close(mp.product(mp.flat_like(prior), prior).concentration, 1e-8)
    close(mp.product(mp.flat_like(gamma), gamma).shape, 1e-8)


@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("form", MV_FORMS)
def test_singular_messages(form, size, dtype):
    prior, x = mp.convert(V(np.zeros(size), np.eye(size)), form), np.arange(1.0, size + 1)

    def posterior(prior, x):
        q = {"x": mp.PointMass(x), "y": mp.PointMass(1), "gamma": mp.PointMass(1)}
        return mp.product(prior, mp.message(mp.SoftDot, "theta", q=q))

    same(finite_gradient(posterior, prior, 0 * x), prior)
    got = finite_gradient(posterior, prior, x)
    near(got.mean, x / (1 + x @ x), 1e-5)
    near(got.covariance, np.eye(size) - np.outer(x, x) / (1 + x @ x), 1e-5)


def test_extreme_scales(dtype):
    both = finite_gradient(mp.product, N(1.0, 1e30), N(1e-9, 1e-20))
    close([both.mean, both.variance], [1e-9, 1e-20])
    close(mp.product_with_evidence(N(1, 1), mp.NormalMeanPrecision(2, 1e8))[1], stats.norm.logpdf(1))
