"""scikit-learn's Bayesian regression."""

from sklearn.linear_model import BayesianRidge

from .. import data
from ..timing import Task


def linear_regression(dtype: str, **size: int) -> Task:
    inputs, model = data.regression(dtype, **size), BayesianRidge(fit_intercept=False, copy_X=False)
    return Task(lambda: model.fit(*inputs), lambda fit: {"theta": fit.coef_, "gamma": fit.alpha_})
