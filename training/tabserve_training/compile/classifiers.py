"""The table of classifiers, and the ones that are made of other classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, model_selection, multiclass, naive_bayes, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from tabserve.engine.algebra import Linear
from tabserve.engine.compose import Average, Join, chain
from tabserve.engine.links import Apply, Curve, Normalise, Softmax, Winner
from tabserve.engine.pairwise import Votes
from tabserve.engine.step import Step
from tabserve_training.compile import ensembles, models, own, text, trees
from tabserve_training.compile.boosters.libraries import library_of
from tabserve_training.compile.columns import (
    Column,
    Source,
    UnsupportedError,
    is_numeric,
    is_partial,
    materialise,
    naming,
    roughly,
)
from tabserve_training.compile.ensembles import Extractor
from tabserve_training.compile.scalers import shares
from tabserve_training.compile.transformers import check_input, is_pipeline, transform
from tabserve_training.estimators.bayes_net import BayesNet
from tabserve_training.estimators.choice import ConditionalLogit
from tabserve_training.estimators.gradient_ascent import GradientAscent
from tabserve_training.estimators.monotone import Monotone, SignedLogistic
from tabserve_training.estimators.net import Net
from tabserve_training.estimators.signals import WithSignals
from tabserve_training.estimators.wrappers import Balanced, OwnLabels, Pooled, Sampled, Tempered

THRESHOLDS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)
# These take their label from margins, which still differ where their probabilities saturate.
BY_MARGIN = (linear_model.SGDClassifier, multiclass.OneVsRestClassifier)
SUPPORT_VECTORS = (svm.SVC, svm.NuSVC)


@dataclass(frozen=True)
class Entry:
    """How to compile a classifier's `predict_proba` and its `decision_function`."""

    probabilities: Extractor | None = None
    decision: Extractor | None = None
    validates: bool = True
    """Whether it raises on an infinity and, unless scikit-learn's tags allow it, on NaN."""
    is_trees: bool = False
    """Whether it begins with a `Trees` step, which needs only some of a text's terms."""


def inner(model: Any) -> Any | None:
    """The fitted model that a search or a freeze merely holds."""
    if isinstance(model, BaseSearchCV):
        return model.best_estimator_
    return model.estimator if isinstance(model, FrozenEstimator) else None


def unwrap(model: Any, columns: list[Column]) -> tuple[Any, list[Column]]:
    """The classifier at the end of any searches and pipelines, with the columns that reach it."""
    if (held := inner(model)) is not None:
        return unwrap(held, columns)
    if type(model) is ensemble.StackingClassifier:
        return unwrap(model.final_estimator_, _stacked(model, columns))
    if not is_pipeline(model):
        return model, columns
    for _, step in model.steps[:-1]:
        columns = transform(step, columns)
    return unwrap(model.steps[-1][1], columns)


def _extract(model: Any, columns: list[Column], output: str) -> Step:
    model, columns = unwrap(model, columns)
    entry = CLASSIFIERS.get(type(model), Entry())
    if library := library_of(model):
        entry = Entry(library.probabilities, library.decision, validates=False)
    extractor: Extractor | None = getattr(entry, output)
    if extractor is None:
        raise UnsupportedError(f"the step {type(model).__name__}")
    if entry.validates:
        check_input(model, columns)
    with naming(model):
        if entry.is_trees:
            return text.for_trees(extractor, model, columns)
        return extractor(model, columns)


def probabilities(model: Any, columns: list[Column]) -> Step:
    return _extract(model, columns, "probabilities")


def decision(model: Any, columns: list[Column]) -> Step:
    return _extract(model, columns, "decision")


def margins(model: Any, columns: list[Column], positive: int = 1) -> Step:
    """A margin for each class. Of two classes, the `positive` one has it and the other has 0."""
    step = decision(model, columns)
    if len(model.classes_) > 2:
        return step
    signs = [[0.0], [1.0]] if positive else [[-1.0], [0.0]]
    return chain(step, Linear(np.array(signs), np.zeros(2)))


def own_scores(model: Any, columns: list[Column]) -> Step | None:
    """What an unwrapped classifier takes its label from, if not from its probabilities."""
    if type(model) in SUPPORT_VECTORS:
        check_input(model, columns)
        return models.svm_votes(model, columns)
    if library := library_of(model):
        is_by_margin = library.labels_by_margin and len(model.classes_) > 2
        return decision(model, columns) if is_by_margin else None
    by_margin = type(model) in (*BY_MARGIN, ensemble.AdaBoostClassifier)
    if hasattr(model, "decision_function") and (by_margin or not hasattr(model, "predict_proba")):
        return margins(model, columns)
    return None


def _vote(model: Any, columns: list[Column]) -> Step:
    model, columns = unwrap(model, columns)
    return chain(own_scores(model, columns) or probabilities(model, columns), Winner())


def _stacked(model: Any, columns: list[Column]) -> list[Column]:
    """The columns that reach a stack's final estimator."""
    methods = dict(zip(map(id, model.estimators_), model.stack_method_, strict=True))
    if "predict" in methods.values():
        raise UnsupportedError("the step StackingClassifier(stack_method='predict')")

    def extract(member: Any, inputs: list[Column]) -> Step:
        if methods[id(member)] == "decision_function":
            return decision(member, inputs)
        return (_second_class if len(model.classes_) == 2 else probabilities)(member, inputs)

    step = _side_by_side(model.estimators_, columns, extract)
    results = roughly(Source(step, sum(model._n_feature_outs), columns[0].source.notes).columns())
    return results + columns if model.passthrough else results


def _second_class(model: Any, columns: list[Column]) -> Step:
    return chain(probabilities(model, columns), Linear(np.array([[0.0, 1.0]]), np.zeros(1)))


def _side_by_side(members: Sequence[Any], columns: list[Column], each: Extractor) -> Step:
    """One output per member. Linear members become one matrix, and share their inputs."""
    if not all(map(is_numeric, columns)) or any(map(is_partial, columns)):
        return Join(tuple(each(member, columns) for member in members))
    shared = text.stand_ins(columns)
    steps = [each(member, shared) for member in members]
    if shared[0].source.notes.checks:  # They must be made on the program's own columns.
        return Join(tuple(each(member, columns) for member in members))
    linear = [step for step in steps if isinstance(step, Linear)]
    if len(linear) < len(steps):
        return chain(materialise(columns), Join(tuple(steps)))
    weights, bias = np.vstack([s.weights for s in linear]), np.concatenate([s.bias for s in linear])
    return chain(materialise(columns), Linear(weights, bias))


def _voting(model: Any, columns: list[Column]) -> Step:
    steps = [probabilities(member, columns) for member in model.estimators_]
    weights = np.ones(len(steps)) if model.weights is None else model._weights_not_none
    # Dividing last, as scikit-learn does, keeps ties exact.
    return chain(Average(tuple(steps), np.asarray(weights, float)), Normalise())


def _one_vs_rest(model: Any, columns: list[Column]) -> Step:
    if all(type(member) is linear_model.LogisticRegression for member in model.estimators_):
        return chain(_one_vs_rest_decision(model, columns), Apply("sigmoid"), Normalise())
    wins, classes = _side_by_side(model.estimators_, columns, _second_class), len(model.classes_)
    if classes == 2:
        return chain(wins, Normalise())
    # Where every member says 0, as trees can, scikit-learn leaves the zeros.
    return chain(wins, materialise(shares(Source(None, classes).columns(), "l1")))


def _one_vs_rest_decision(model: Any, columns: list[Column]) -> Step:
    return _side_by_side(model.estimators_, columns, decision)


def _one_vs_one(model: Any, columns: list[Column]) -> Step:
    margins, classes = _side_by_side(model.estimators_, columns, decision), len(model.classes_)
    votes = chain(margins, Votes(classes, break_ties=True))
    return votes if classes > 2 else chain(votes, Linear(np.array([[0.0, 1.0]]), np.zeros(1)))


def _calibrated(model: Any, columns: list[Column]) -> Step:
    steps = tuple(_calibration(each, columns) for each in model.calibrated_classifiers_)
    return steps[0] if len(steps) == 1 else Average(steps, np.full(len(steps), 1 / len(steps)))


def _calibration(fold: Any, columns: list[Column]) -> Step:
    model, calibrators, binary = fold.estimator, fold.calibrators, len(fold.classes) == 2
    if len(model.classes_) != len(fold.classes):
        raise UnsupportedError("a calibration fold that never saw one of the classes")
    has_margins = hasattr(model, "decision_function")
    if fold.method == "temperature":
        power = float(calibrators[0].beta_)
        if has_margins:
            return chain(decision(model, columns), Softmax(power * (1 + binary)))
        return chain(probabilities(model, columns), Normalise(1e-12, power))
    scores = (decision if has_margins else _second_class if binary else probabilities)(
        model, columns
    )
    if fold.method == "sigmoid":
        logits = models.affine(
            [-each.a_ for each in calibrators], [-each.b_ for each in calibrators]
        )
        return chain(scores, logits, *([Softmax()] if binary else [Apply("sigmoid"), Normalise()]))
    curves = [
        Curve(at, models.dense(each.X_thresholds_), models.dense(each.y_thresholds_))
        for at, each in enumerate(calibrators)
    ]
    return chain(scores, Join(tuple(curves)), Normalise())


def _tempered(model: Tempered, columns: list[Column]) -> Step:
    return chain(probabilities(model.estimator_, columns), Normalise(model.floor, model.power))


def _balanced(model: Balanced, columns: list[Column]) -> Step:
    weighting = models.affine(model.factors_, np.zeros(len(model.factors_)))
    return chain(probabilities(model.estimator_, columns), weighting, Normalise())


def _adaboost(model: Any, columns: list[Column]) -> Step:
    return chain(decision(model, columns), Softmax(1 / (len(model.classes_) - 1)))


def _softmax_of(scores: Extractor, **traits: bool) -> Entry:
    def extract(model: Any, columns: list[Column]) -> Step:
        # The exponential loss works in half log-odds.
        sharpness = 2.0 if getattr(model, "loss", None) == "exponential" else 1.0
        return chain(scores(model, columns), Softmax(sharpness))

    return Entry(extract, scores, **traits)


_HELD = Entry(
    lambda model, columns: probabilities(getattr(model, "estimator_", model.estimator), columns),
    lambda model, columns: decision(getattr(model, "estimator_", model.estimator), columns),
    validates=False,
)
_MARGINS = Entry(decision=models.coefficients)
_FOREST = Entry(trees.forest, is_trees=True)
_SVM = Entry(models.svm_platt, models.svm_decision)

CLASSIFIERS: dict[type, Entry] = {
    linear_model.LogisticRegression: _softmax_of(models.coefficients),
    linear_model.LogisticRegressionCV: _softmax_of(models.coefficients),
    LinearDiscriminantAnalysis: _softmax_of(models.coefficients),
    QuadraticDiscriminantAnalysis: _softmax_of(models.quadratic_discriminant),
    linear_model.SGDClassifier: Entry(models.one_vs_rest_link, models.coefficients),
    GradientAscent: Entry(models.one_vs_rest_link),
    linear_model.RidgeClassifier: _MARGINS,
    linear_model.Perceptron: _MARGINS,
    svm.LinearSVC: _MARGINS,
    svm.SVC: _SVM,
    svm.NuSVC: _SVM,
    naive_bayes.GaussianNB: Entry(models.gaussian_bayes),
    naive_bayes.MultinomialNB: Entry(models.multinomial_bayes),
    naive_bayes.ComplementNB: Entry(models.complement_bayes),
    naive_bayes.BernoulliNB: Entry(models.bernoulli_bayes),
    KNeighborsClassifier: Entry(models.neighbours),
    MLPClassifier: Entry(models.network),
    BayesNet: Entry(models.bayes_net),
    ConditionalLogit: Entry(models.conditional_logit),
    tree.DecisionTreeClassifier: _FOREST,
    tree.ExtraTreeClassifier: _FOREST,
    ensemble.RandomForestClassifier: _FOREST,
    ensemble.ExtraTreesClassifier: _FOREST,
    ensemble.GradientBoostingClassifier: _softmax_of(trees.gradient_boosting, is_trees=True),
    ensemble.HistGradientBoostingClassifier: _softmax_of(trees.histogram_boosting, validates=False),
    ensemble.AdaBoostClassifier: Entry(
        _adaboost, partial(ensembles.adaboost_decision, votes=_vote)
    ),
    ensemble.BaggingClassifier: Entry(
        partial(ensembles.bagging, probabilities=probabilities, votes=_vote),
        partial(ensembles.bagging_decision, decision=decision),
        validates=False,
    ),
    ensemble.VotingClassifier: Entry(_voting, validates=False),
    multiclass.OneVsRestClassifier: Entry(_one_vs_rest, _one_vs_rest_decision, validates=False),
    multiclass.OneVsOneClassifier: Entry(decision=_one_vs_one, validates=False),
    CalibratedClassifierCV: Entry(_calibrated, validates=False),
    Monotone: Entry(_one_vs_rest),
    SignedLogistic: Entry(models.one_vs_rest_link),
    Net: Entry(own.net),
    WithSignals: Entry(partial(own.with_signals, probabilities=probabilities), validates=False),
    Sampled: _HELD,
    Tempered: Entry(_tempered),
    Pooled: Entry(partial(own.pooled, probabilities=probabilities)),
    Balanced: Entry(_balanced),
    OwnLabels: _HELD,
    **dict.fromkeys(THRESHOLDS, _HELD),
}
