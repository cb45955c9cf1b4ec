"""A generated loss as the objective and the metric of XGBoost or LightGBM. It imports neither."""

from .callbacks import CurvatureWarning, Objective, objective

__all__ = ["CurvatureWarning", "Objective", "objective"]
