import pickle

import numpy as np
import pytest
from gen_ops import ops
from gen_ops.boosting import CurvatureWarning, Objective, objective
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax

pytestmark = pytest.mark.filterwarnings("error::gen_ops.boosting.CurvatureWarning")

OPS = """
[ops.half_squared]
inputs = ["f", "y"]
expr = "(f - y)**2 / 2"

[ops.quantile]
inputs = ["f"]
data = ["y"]
params = { level = 0.5 }
expr = "level*(y - f) if y > f else (1 - level)*(f - y)"

[ops.count]
inputs = ["mean", "exposure"]
data = ["y"]
domain = { mean = "(0, inf)", y = "[0, inf)" }
expr = "exposure*mean - y*log(mean)"
order = 1

[ops.interval]
inputs = ["f"]
data = ["lo", "hi"]
expr = "(max(lo - f, 0)**2 + max(f - hi, 0)**2) / 2"

[ops.normal]
inputs = ["m", "s"]
data = ["y"]
expr = "s + ((y - m)*exp(-s))**2 / 2"

[ops.pair]
inputs = ["f", "y"]
expr = "f - y, f + y"
"""
ROUNDS = 10
rng = np.random.default_rng(0)
X = rng.normal(size=(600, 4))
REAL = (X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(1, 0.5, 600)).astype(np.float32)
BINARY = (REAL > 2).astype(np.float32)
WEIGHTS = rng.uniform(0.2, 3, 600).astype(np.float32)


@pytest.fixture(scope="module")
def lib(generate):
    return generate(OPS)


# Each trains from `start` with a built-in objective's name or with ours, and gives the raw scores
# and the metric's history.


def xgboost_native(loss, y, weights, start):
    xgb = pytest.importorskip("xgboost")
    data = xgb.DMatrix(X, y, weight=weights, base_margin=np.full(y.shape, start))
    params, ours, log = {"nthread": 1, "max_depth": 3}, {}, {}
    if callable(loss):
        ours = {"obj": loss, "custom_metric": loss.xgboost_metric}
    else:
        params["objective"] = loss
    watch = {"evals": [(data, "all")], "evals_result": log, "verbose_eval": False}
    booster = xgb.train(params, data, ROUNDS, **watch, **ours)
    return booster.predict(data, output_margin=True), log["all"]


def xgboost_sklearn(loss, y, weights, start):
    xgb = pytest.importorskip("xgboost")
    kind = xgb.XGBClassifier if y is BINARY else xgb.XGBRegressor
    metric, margin = loss.xgboost_metric if callable(loss) else None, np.full(y.shape, start)
    model = kind(objective=loss, eval_metric=metric, n_estimators=ROUNDS, max_depth=3, n_jobs=1)
    watch = {"sample_weight_eval_set": [weights], "base_margin_eval_set": [margin]}
    model.fit(
        X, y, sample_weight=weights, base_margin=margin, eval_set=[(X, y)], verbose=False, **watch
    )
    model = pickle.loads(pickle.dumps(model))
    scores = model.predict(X, output_margin=True, base_margin=margin)
    return scores, model.evals_result()["validation_0"]


def lightgbm_native(loss, y, weights, start):
    lgb = pytest.importorskip("lightgbm")
    data, log = lgb.Dataset(X, y, weight=weights, init_score=np.full(len(y), start)), {}
    booster = lgb.train(
        {"objective": loss, "num_leaves": 8, "num_threads": 1, "verbose": -1},
        data,
        ROUNDS,
        valid_sets=[data],
        feval=loss.lightgbm_metric if callable(loss) else None,
        callbacks=[lgb.record_evaluation(log)],
    )
    return start + booster.predict(X, raw_score=True), log["training"]


def lightgbm_sklearn(loss, y, weights, start):
    lgb = pytest.importorskip("lightgbm")
    kind = lgb.LGBMClassifier if y is BINARY else lgb.LGBMRegressor
    metric, margin = loss.lightgbm_metric if callable(loss) else None, np.full(len(y), start)
    model = kind(objective=loss, n_estimators=ROUNDS, num_leaves=8, n_jobs=1, verbose=-1)
    watch = {"eval_sample_weight": [weights], "eval_init_score": [margin], "eval_metric": metric}
    model.fit(X, y, sample_weight=weights, init_score=margin, eval_X=X, eval_y=y, **watch)
    model = pickle.loads(pickle.dumps(model))
    [log] = model.evals_result_.values()
    return start + model.predict(X, raw_score=True), log


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("task", ["logistic", "squared"])
@pytest.mark.parametrize(
    ("train", "built_in"),
    [
        (xgboost_native, {"logistic": "binary:logistic", "squared": "reg:squarederror"}),
        (xgboost_sklearn, {"logistic": "binary:logistic", "squared": "reg:squarederror"}),
        (lightgbm_native, {"logistic": "binary", "squared": "regression"}),
        (lightgbm_sklearn, {"logistic": "binary", "squared": "regression"}),
    ],
)
def test_the_built_in_models_are_reproduced(train, built_in, task, weights):
    op, y = (ops.logistic_loss, BINARY) if task == "logistic" else (ops.squared_error, REAL)
    loss = objective(op)
    start = loss.starting_score(y, weights)
    expected, _ = train(built_in[task], y, weights, start)
    scores, log = train(loss, y, weights, start)
    assert expected.std() > 0.3
    assert_allclose(scores, expected, rtol=0, atol=1e-5)
    mean = np.average(op(expected, y), weights=weights)
    assert log[f"mean_{op.__name__}"][-1] == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize("train", [xgboost_native, xgboost_sklearn])
def test_several_targets(lib, train):
    y = np.stack([REAL, X[:, 2]], axis=1)
    expected, _ = train("reg:squarederror", y, WEIGHTS, 0.0)
    assert_allclose(train(objective(lib.half_squared), y, WEIGHTS, 0.0)[0], expected, atol=1e-5)


@pytest.mark.parametrize("train", [xgboost_native, lightgbm_sklearn])
def test_a_loss_with_no_curvature_trains_only_with_a_constant_one(lib, train):
    with pytest.warns(CurvatureWarning, match='zero for 600 of 600 .*"constant"') as caught:
        stalled, _ = train(Objective(lib.quantile, {}), REAL, None, 1.0)
    assert sum(warning.category is CurvatureWarning for warning in caught) == 1
    assert np.ptp(stalled) == 0
    _, log = train(Objective(lib.quantile, {}, "constant", 0.25), REAL, None, 1.0)
    assert log["mean_quantile"][-1] < 0.7 * lib.quantile(stalled, REAL).mean()


def test_a_search_over_objectives_in_other_processes():
    xgb = pytest.importorskip("xgboost")
    from sklearn.model_selection import GridSearchCV

    losses = [objective(ops.focal, gamma=gamma, curvature="floored") for gamma in (0, 2)]
    model = xgb.XGBClassifier(n_estimators=ROUNDS, n_jobs=1)
    search = GridSearchCV(model, {"objective": losses}, scoring="roc_auc", cv=2, n_jobs=2)
    first, second = search.fit(X, BINARY).cv_results_["mean_test_score"]
    assert first != second
    assert min(first, second) > 0.85


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_built_in_multi_class_models_are_reproduced(weights):
    xgb, lgb = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    loss, y = objective(ops.softmax_cross_entropy), np.digitize(REAL, [0.5, 2])
    start = np.tile(loss.starting_score(y, weights), (len(y), 1))
    assert_allclose(softmax(start[0]), np.bincount(y, weights) / np.bincount(y, weights).sum())

    def with_xgboost(objective, factor):
        penalties = {"reg_lambda": 1 / factor, "min_child_weight": 1 / factor}
        model = xgb.XGBClassifier(
            objective=objective, n_estimators=5, learning_rate=0.3 / factor, n_jobs=1, **penalties
        )
        model.fit(X, y, sample_weight=weights, base_margin=start)
        return model.predict(X, output_margin=True, base_margin=start)

    def with_lightgbm(objective, factor):
        params = {"objective": objective, "num_class": 3, "num_threads": 1, "verbose": -1}
        data = lgb.Dataset(X, y, weight=weights, init_score=start)
        booster = lgb.train(params | {"learning_rate": 0.1 / factor, "num_leaves": 8}, data, 5)
        return booster.predict(X, raw_score=True)

    # Their Hessians are 2 and K/(K - 1) times the true diagonal.
    for train, built_in, factor in (
        (with_xgboost, "multi:softprob", 2),
        (with_lightgbm, "multiclass", 3 / 2),
    ):
        expected = train(built_in, 1)
        assert expected.std() > 0.3
        assert_allclose(train(loss, factor), expected, rtol=0, atol=1e-5)


def test_a_mean_and_a_scale_are_boosted_together(lib):
    xgb = pytest.importorskip("xgboost")
    variance = np.where(X[:, 1] > 0, 4.0, 1.0)
    y = 3 * np.sign(X[:, 0]) + np.sqrt(variance) * X[:, 3]
    loss = objective(lib.normal)
    start = loss.starting_score(y)
    assert_allclose(start, [y.mean(), np.log(y.std())])
    data = xgb.DMatrix(X[:, :2], y, base_margin=np.tile(start, (len(y), 1)))
    booster = xgb.train({"num_target": 2, "max_depth": 1, "nthread": 1}, data, 150, obj=loss)
    mean, found = booster.predict(data).T
    assert np.abs(mean - 3 * np.sign(X[:, 0])).mean() < 0.3
    assert np.abs(np.exp(2 * found) / variance - 1).mean() < 0.3
    with pytest.raises(ValueError, match=r"2 raw scores a row \(m, s\).*num_target"):
        loss(y, y)
    with pytest.raises(ValueError, match=r"score -1 is outside .* exp\(var\)"):
        objective(ops.gaussian_nll)([0], [[0, -1]])


def test_a_label_of_several_columns(lib):
    xgb, lgb = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    loss = objective(lib.interval, curvature="constant")
    bounds = np.column_stack([np.floor(REAL), np.floor(REAL) + 1])
    numbers, by_number = np.arange(len(X)), loss.with_labels(bounds)

    def with_xgboost(loss, **label):
        data = xgb.DMatrix(X, **label)
        return xgb.train({"base_score": 1, "nthread": 1}, data, ROUNDS, obj=loss).predict(data)

    scores = with_xgboost(loss, label_lower_bound=bounds[:, 0], label_upper_bound=bounds[:, 1])
    assert loss.xgboost_metric(bounds, scores) < 0.1 * lib.interval(1.0, *bounds.T).mean()
    assert_array_equal(with_xgboost(by_number, label=numbers), scores)
    assert_array_equal(with_xgboost(loss, label=bounds), np.column_stack([scores, 0 * scores + 1]))
    bounds[REAL > 2, 1] = np.inf
    by_number = pickle.loads(pickle.dumps(loss.with_labels(bounds)))
    assert by_number.starting_score(numbers) == loss.starting_score(bounds)
    model = lgb.LGBMRegressor(objective=by_number, n_estimators=30, n_jobs=1, verbose=-1)
    assert by_number.lightgbm_metric(numbers, model.fit(X, numbers).predict(X))[1] < 0.05
    with pytest.raises(ValueError, match="row number from 0 to 599"):
        by_number([600], [0.0])
    with pytest.raises(ValueError, match=r"2 columns \(lo, hi\).*with_labels"):
        loss(REAL, REAL)


def test_the_three_curvatures():
    y, scores, weights = np.array([1, 1]), np.array([-4.0, 0.0]), np.array([2.0, 3.0])
    _, slope, exact = ops.focal.derivatives("f")(scores, y, gamma=3)
    assert exact[0] < 0 < 0.01 < exact[1]
    with pytest.warns(CurvatureWarning, match='negative for 1 of 2 .*"floored"'):
        assert_allclose(objective(ops.focal, gamma=3)(y, scores), (slope, exact))
    for curvature, level, expected in [
        ("floored", None, [1e-6, exact[1]]),
        ("floored", 0.01, [0.01, exact[1]]),
        ("constant", None, [1, 1]),
        ("constant", 0.25, [0.25, 0.25]),
    ]:
        loss = pickle.loads(
            pickle.dumps(objective(ops.focal, gamma=3, curvature=curvature, level=level))
        )
        assert_allclose(loss(y, scores, weights), (slope * weights, expected * weights))


def test_rows_that_do_not_count_give_no_warning():
    assert_array_equal(objective(ops.logistic_loss)([1], np.float32([200])), [[0], [0]])
    assert objective(ops.focal)([1, 1], [-4.0, 0.0], [0, 1])[1][0] == 0


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_starting_scores(lib, weights):
    def mean(y):
        return np.average(y.astype(float), weights=weights)

    def start(op, y, **params):
        return Objective(op, params).starting_score(y, weights)

    assert start(ops.logistic_loss, BINARY > 0) == pytest.approx(logit(mean(BINARY)))
    for scale in (1e-20, 1, 1e20):
        assert start(lib.half_squared, REAL * scale) / mean(REAL * scale) == pytest.approx(1)
    counts = np.floor(np.exp(REAL))
    assert start(ops.poisson, counts * 1e4) == pytest.approx(np.log(mean(counts * 1e4)))
    assert start(lib.count, counts, exposure=1e3) == pytest.approx(mean(counts) / 1e3)
    quantile = np.quantile(REAL, 0.901, weights=weights, method="inverted_cdf")
    assert start(lib.quantile, REAL, level=0.901) == pytest.approx(quantile)


def test_the_xgboost_classifier_takes_its_start_as_a_probability():
    xgb = pytest.importorskip("xgboost")
    loss = objective(ops.logistic_loss)
    base_score = expit(loss.starting_score(BINARY))
    ours = xgb.XGBClassifier(objective=loss, base_score=base_score, n_estimators=3, n_jobs=1)
    theirs = xgb.XGBClassifier(n_estimators=3, n_jobs=1)
    found, expected = (model.fit(X, BINARY).predict_proba(X) for model in (ours, theirs))
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda lib: objective(ops.tanh), TypeError, r"\(prediction, target\), .* takes \(x\)"),
        (lambda lib: objective(ops.lerp), TypeError, "declare its label under `data`"),
        (lambda lib: objective(ops.rms_norm), TypeError, "several numbers for a row"),
        (lambda lib: objective(lib.pair), TypeError, "several results"),
        (lambda lib: objective(ops.numpy_ops.focal), TypeError, "not its numpy_ops"),
        (lambda lib: objective(lib.quantile, level=0.9), TypeError, "call Objective"),
        (lambda lib: objective(ops.focal, gama=1), TypeError, "'gama'.*alpha, gamma"),
        (lambda lib: objective(ops.focal, gamma=-1), ValueError, "outside its domain"),
        (lambda lib: objective(ops.focal, curvature="abs"), ValueError, "not 'abs'"),
        (lambda lib: objective(ops.focal, level=1), ValueError, "level needs"),
        (lambda lib: objective(ops.focal, curvature="floored", level=0), ValueError, "positive"),
    ],
)
def test_an_unsuitable_objective_is_refused(lib, make, error, message):
    with pytest.raises(error, match=message):
        make(lib)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda loss: loss([1, -1], [0, 0]), ValueError, "label -1 is outside"),
        (lambda loss: loss.xgboost_metric([np.nan], [0]), ValueError, "label nan is outside"),
        (lambda loss: loss([0, 1], np.zeros((2, 3))), ValueError, "Multi-class"),
        (lambda loss: loss([0, 1], [0, 0], [1]), ValueError, "1 sample weights for 2 rows"),
        (lambda loss: loss([0, 1], [0, 0], [1, -1]), ValueError, "not negative"),
        (lambda loss: loss([0, 1], [0, np.nan]), FloatingPointError, "score nan with the label 1"),
        (lambda loss: loss.starting_score([1, 1]), ValueError, "one class"),
        (lambda loss: loss.starting_score([]), ValueError, "at least one"),
    ],
)
def test_unsuitable_rows_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(objective(ops.logistic_loss))
