import math
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabserve.engine import combinations
from tabserve.engine.forest import changes, costs
from tabserve.engine.trees import SymmetricTrees
from tabserve.errors import BundleError
from tabserve_training.compile.trees import Tree, pack

LEAST_ROWS = costs.Work.least_rows
NUMBERS = 10
EXTREMES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300, -1e300]


def random_tree(rng, leaves, cuts, categories, outputs, width):
    """Its last input is a category, if there are any."""
    left, open_nodes, count = np.full(2 * leaves - 1, -1), [0], 1
    while len(open_nodes) < leaves:
        left[open_nodes.pop(rng.integers(len(open_nodes)))] = count
        open_nodes += [count, count + 1]
        count += 2
    # Some columns get few thresholds, some get many, and some none.
    feature = rng.choice([0, 0, 0, 0, 0, 2, 2, 9, NUMBERS if categories else 0], count)
    on_sets = np.flatnonzero((feature == NUMBERS) & (left >= 0))
    return Tree(
        is_leaf=left < 0,
        left=left + 1,
        right=left,
        feature=feature,
        threshold=rng.choice(cuts, count),
        missing_right=rng.random(count) < 0.5,
        values=rng.normal(size=(count, width)),
        output=int(rng.integers(outputs - width + 1)),
        right_sets={at: np.append(rng.random(categories - 1) < 0.5, True) for at in on_sets},
    )


def by_definition(trees, bias, row):
    total = list(bias)
    for tree in sorted(trees, key=lambda tree: tree.output):
        at = 0
        while not tree.is_leaf[at]:
            value = row[tree.feature[at]]
            if at in tree.right_sets and 0 <= value < len(tree.right_sets[at]):
                goes_right = tree.right_sets[at][int(value)]
            elif at in tree.right_sets or math.isnan(value):
                goes_right = tree.missing_right[at]
            else:
                goes_right = value > tree.threshold[at]
            at = tree.right[at] if goes_right else tree.left[at]
        for column, value in enumerate(tree.values[at]):
            total[tree.output + column] += value
    return total


def probes(rng, cuts, rows, categories=0):
    near = [
        np.nextafter(cuts.astype(kind), kind(way))
        for kind in (np.float32, np.float64)
        for way in (-9, 9)
    ]
    x = rng.choice(np.concatenate([cuts, cuts.astype(np.float32), *near]), (rows, NUMBERS + 1))
    x[:, NUMBERS] = rng.integers(-1, categories + 2, rows)
    return np.where(rng.random(x.shape) < 0.1, rng.choice(EXTREMES, x.shape), x)


def rounded(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float32).astype(float)


def symmetric_trees(rng, depths, cuts, outputs):
    conditions = np.column_stack([rng.integers(top, size=len(cuts)) for top in (NUMBERS, 2)])
    return SymmetricTrees(
        conditions=conditions,
        thresholds=cuts,
        splits=rng.integers(len(cuts), size=sum(depths)),
        starts=np.cumsum([0, *depths]),
        values=rng.normal(size=(sum(2**depth for depth in depths), outputs)),
        bias=rng.normal(size=outputs),
    )


@pytest.fixture(scope="module", autouse=True)
def blocks_from_30_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs.Work, "least_rows", lambda _: 30)
        patch.setattr(costs, "LEAST_SYMMETRIC_ROWS", 30)
        yield


def kernels():
    for name, module in list(sys.modules.items()):
        if name.startswith(
            tuple(f"tabserve.engine.{each}" for each in ("forest", "trees", "combinations"))
        ):
            yield from (
                (module, *each) for each in vars(module).items() if hasattr(each[1], "py_func")
            )


def in_batches(step, x, size):
    return np.concatenate([step.run(x[at : at + size]) for at in range(0, len(x), size)])


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    leaves=st.sampled_from([1, 2, 31, 256, 257, 700]),
    thresholds=st.sampled_from([1, 40, 70, 3000]),
    categories=st.sampled_from([0, 3, 63, 64, 5000]),
    rows=st.sampled_from([30, 67, 512, 1031]),
    float32=st.booleans(),
)
def test_each_way_gives_the_defined_sum(seed, leaves, thresholds, categories, rows, float32):
    rng = np.random.default_rng(seed)
    cuts, bias = rng.normal(size=thresholds), rng.normal(size=rng.integers(1, 4))
    width = rng.choice([1, len(bias)])
    sizes = [leaves, *rng.integers(1, leaves + 1, rng.integers(6))]
    trees = [random_tree(rng, size, cuts, categories, len(bias), width) for size in sizes]
    step, x = pack(trees, bias, 3, float32=float32), probes(rng, cuts, rows, categories)
    assert step.check(NUMBERS + 1) == len(bias)
    assert step.blocks is not None
    found = step.run(x)
    for size in 1, 29:
        np.testing.assert_array_equal(in_batches(step, x, size), found)
    expected = [by_definition(trees, bias, row) for row in (rounded(x) if float32 else x)[:100]]
    np.testing.assert_array_equal(found[:100], np.divide(expected, 3))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10_000),
    walks=st.sampled_from([1, 64, 130]),
    categories=st.sampled_from([0, 70]),
    is_compiled=st.booleans(),
)
def test_the_changes_along_walks_add_up_to_each_steps_sum(seed, walks, categories, is_compiled):
    """As plain Python, the kernels raise for an index that is out of bounds."""
    rng, features = np.random.default_rng(seed), 6
    cuts, bias = rng.normal(size=40), rng.normal(size=rng.integers(1, 4))
    width, sizes = rng.choice([1, len(bias)]), [1, *rng.integers(2, 40, 4)]
    trees = [random_tree(rng, size, cuts, categories, len(bias), width) for size in sizes]
    step, owners = pack(trees, bias, 1, float32=True), rng.integers(features, size=NUMBERS + 1)
    starts, ends = probes(rng, cuts, walks, categories), probes(rng, cuts, 70, categories)
    turns = rng.permuted(np.tile(np.arange(features), (walks, 1)), axis=1)
    followed = changes.Changes(step.blocks, starts, ends, owners, turns)
    with pytest.MonkeyPatch.context() as patch:
        for name in () if is_compiled else ("_find_changes", "_add_up"):
            patch.setattr(changes, name, getattr(changes, name).py_func)
        sums, causes = followed.on_the_way_to(67)
    walk = np.cumsum(causes == features) - 1
    done = np.column_stack([turns, np.full(walks, -1)])[walk, causes]
    for now in range(-1, features):
        mixed = np.where(turns[:, owners] <= now, ends[67], starts)
        latest = [np.flatnonzero((walk == each) & (done <= now))[-1] for each in range(walks)]
        np.testing.assert_allclose(sums[latest], step.run(mixed), atol=1e-12)


def test_a_column_may_have_more_thresholds_than_a_rank_can_count():
    rng = np.random.default_rng(0)
    cuts = rng.normal(size=200_000)
    trees = [random_tree(rng, 700, cuts, 0, 1, 1) for _ in range(3)]
    trees = [
        replace(t, feature=0 * t.feature, threshold=rng.choice(cuts, 1399)) for t in trees * 20
    ]
    step, x = pack(trees, np.zeros(1), 1, float32=False), probes(rng, cuts, 600)
    assert len(np.unique(step.thresholds)) > 2**15
    np.testing.assert_array_equal(step.run(x), in_batches(step, x, 29))


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.lists(st.integers(0, 11), min_size=1, max_size=9))
def test_symmetric_trees_give_the_defined_sum(seed, depths):
    rng = np.random.default_rng(seed)
    cuts = rng.normal(size=50)
    step, x = symmetric_trees(rng, depths, cuts, rng.integers(1, 4)), probes(rng, cuts, 600)
    step.check(NUMBERS)
    inputs = rounded(x)[:, step.conditions[:, 0]]
    met = np.where(np.isnan(inputs), step.conditions[:, 1], inputs > cuts)
    expected, first = step.bias, 0
    for start, depth in zip(step.starts, depths, strict=False):
        leaves = met[:, step.splits[start : start + depth]] @ 2 ** np.arange(depth)
        expected, first = expected + step.values[first + leaves], first + 2**depth
    np.testing.assert_array_equal(step.run(x), expected)
    np.testing.assert_array_equal(in_batches(step, x, 1), expected)


def key_of(parts, limits, row):
    key, multiplier = 0, int(combinations.MULTIPLIER)
    for (column, kind), limit in zip(parts, limits, strict=True):
        value = row[column]
        above = np.float32(value) > limit
        part = [value, value == limit, above, above or math.isnan(value)][kind]
        key = multiplier * (key + multiplier * int(part))
    return (key + 2**63) % 2**64 - 2**63


def combination_tables(rng, tables, rows):
    """A step, and rows of whole numbers with the columns that it must add for them."""
    x = rng.integers(-40, 40, (rows, NUMBERS + 1)).astype(float)
    x[rng.random(rows) < 0.2, 0] = np.nan
    arrays, sizes, expected = [], [(0, 0, 0, 0)], [x]
    for _ in range(tables):
        parts = [(1, 0), (2, 0), (3, 1), (0, 2), (0, 3)]
        parts = rng.permutation(parts)[: rng.integers(1, 5)]
        limits, values = (
            rng.integers(-9, 9, len(parts)) * 1.0,
            rng.normal(size=(5, rng.integers(1, 4))),
        )
        asked = [key_of(parts, limits, row) for row in x]
        known = {key: rng.integers(5) for key in sorted(asked[: rng.integers(rows)])}
        keys, entries = (np.array(list(each), np.int64) for each in (known, known.values()))
        arrays.append((parts, limits, keys, entries, values.ravel()))
        sizes.append((len(parts), len(known), values.size, values.shape[1]))
        expected.append(values[[known.get(key, 0) for key in asked]])
    parts, limits, *rest = map(np.concatenate, zip(*arrays, strict=True))
    return (
        combinations.Combinations(parts, limits, np.cumsum(sizes, axis=0), *rest),
        x,
        np.hstack(expected),
    )


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(1, 4), st.sampled_from([1, 9, 700]))
def test_combinations_find_their_entries(seed, tables, rows):
    step, x, expected = combination_tables(np.random.default_rng(seed), tables, rows)
    assert step.check(x.shape[1]) == expected.shape[1]
    np.testing.assert_array_equal(step.run(x), expected)


def small_steps(rng):
    cuts = rng.normal(size=400)
    trees = [random_tree(rng, leaves, cuts, 70, 2, 1) for leaves in (1, 4, 9)]
    yield pack(trees, np.zeros(2), 1, float32=True)
    yield symmetric_trees(rng, [0, 3, 2], cuts[:9], 2)
    yield combination_tables(rng, 2, 20)[0]


def test_the_first_row_compiles_every_way():
    rng = np.random.default_rng(0)
    for step in small_steps(rng):
        step.run(np.zeros((1, NUMBERS + 1)))
        compiled = [len(kernel.signatures) for _, _, kernel in kernels()]
        for rows in 2, 20, 30, 2000:
            step.run(np.zeros((rows, NUMBERS + 1)))
        assert [len(kernel.signatures) for _, _, kernel in kernels()] == compiled


def test_blocks_are_chosen_for_boosters_and_not_for_deep_forests():
    booster = costs.Work(
        trees=500, levels=3000, splits=30_000, thresholds=5000, sets=0, categories=1, columns=30
    )
    forest = replace(booster, levels=15_000, splits=5_000_000, thresholds=200_000)
    assert 10 < LEAST_ROWS(booster) < 100
    assert LEAST_ROWS(forest) == math.inf


def forgeries(step, rng):
    for field in fields(step):
        value = getattr(step, field.name)
        if field.name == "categories":
            yield from (replace(step, categories=n) for n in (-1, 0, 1, 128, 129, 2**62))
        elif isinstance(value, np.ndarray):
            yield replace(step, **{field.name: value[:-1].copy()})
            yield replace(step, **{field.name: value[..., :-1].copy()})
            wrongs = [-1, 0, 1, 2, len(value) - 1, len(value), 2**62]
            for wrong in wrongs * 3 if value.dtype == np.int64 else EXTREMES[:3]:
                changed = value.copy()
                changed.flat[rng.integers(value.size)] = wrong
                yield replace(step, **{field.name: changed})


def test_forged_trees_are_refused_or_stay_in_bounds(monkeypatch):
    """The kernels run as plain Python here, where an index out of bounds raises."""
    rng = np.random.default_rng(0)
    x, cases, refused = probes(rng, rng.normal(size=9), 33, 70), [], 0
    for forged in (each for step in small_steps(rng) for each in forgeries(step, rng)):
        try:
            forged.check(NUMBERS + 1)
        except BundleError:
            refused += 1
        else:
            cases.append((forged, forged.run(x)))
    assert min(refused, len(cases)) > 50
    for module, name, kernel in list(kernels()):
        monkeypatch.setattr(module, name, kernel.py_func)
    with np.errstate(all="ignore"):
        for forged, compiled in cases:
            for rows in 1, 13, 33:
                np.testing.assert_array_equal(forged.run(x[:rows]), compiled[:rows])
