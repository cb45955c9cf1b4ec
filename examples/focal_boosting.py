"""Find the eights among scikit-learn's handwritten digits, one image in ten, with focal loss."""

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from gen_ops import boosting, ops
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split

ROUNDS = 100


def with_xgboost(focal, start, images, labels, held_out):
    """The native interface. `base_score` is a raw score, and predictions include it."""
    params = {"base_score": start, "eta": 0.2, "min_child_weight": 0.01, "nthread": 1}
    booster = xgb.train(params, xgb.DMatrix(images, labels), ROUNDS, obj=focal)
    return booster.predict(xgb.DMatrix(held_out), output_margin=True)


def with_lightgbm(focal, start, images, labels, held_out):
    """The scikit-learn interface. Predictions leave `init_score` out."""
    model = lgb.LGBMClassifier(objective=focal, n_estimators=ROUNDS, n_jobs=1, verbose=-1)
    model.fit(images, labels, init_score=np.full(len(labels), start))
    return start + model.predict(held_out, raw_score=True)


def main():
    images, digits = load_digits(return_X_y=True)
    images, held_out, labels, truth = train_test_split(
        images, digits == 8, test_size=0.3, stratify=digits, random_state=0
    )
    # Focal loss curves downwards where a prediction is badly wrong.
    focal = boosting.objective(ops.focal, alpha=0.75, gamma=2.0, curvature="floored")
    start = focal.starting_score(labels)
    print(f"share of eights: {labels.mean():.3f}")
    print(f"starting score: {start:.3f}")
    print(f"starting held-out loss: {ops.focal(start, truth, alpha=0.75).mean():.5f}")
    for name, train in ("XGBoost", with_xgboost), ("LightGBM", with_lightgbm):
        scores = train(focal, start, images, labels, held_out)
        print(f"{name} held-out loss: {ops.focal(scores, truth, alpha=0.75).mean():.5f}")
        print(f"{name} average precision: {average_precision_score(truth, scores):.3f}")


if __name__ == "__main__":
    main()
