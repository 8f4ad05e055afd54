import numpy as np
import pytest

from rosa_sklearn.ensemble import make_folds


def get_test_indices(groups, n_rows, cv=None, seed=0):
    rows = np.zeros(n_rows)
    return [fold.test.tolist() for fold in make_folds(cv, rows, rows, groups, seed)]


@pytest.mark.parametrize(
    ("sizes", "cv", "expected"),
    [
        ([300] + [1] * 5, None, [1] * 5 + [300]),
        ([300] + [1] * 5, 2, [5, 300]),
        ([7, 50], None, [7, 50]),
        ([1] * 900 + [3] * 30, None, [99] * 10),
        ([1] * 60 + [20] * 7, 5, [40] * 5),
    ],
)
def test_groups_stay_whole_and_folds_are_balanced(sizes, cv, expected):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    test_indices = get_test_indices(groups, len(groups), cv)
    assert sorted(map(len, test_indices)) == expected
    assert sorted(np.concatenate(test_indices)) == list(range(len(groups)))
    assert sum(len(set(groups[test])) for test in test_indices) == len(sizes)


def test_singleton_groups_equal_no_groups():
    assert get_test_indices([f"id-{row}" for row in range(50, 0, -1)], 50) == get_test_indices(
        None, 50
    )


def test_the_seed_shuffles_the_groups():
    first, again, other = (
        get_test_indices(np.arange(120) // 3, 120, seed=seed) for seed in (1, 1, 2)
    )
    assert first == again
    assert sorted(first) != sorted(other)


def test_one_group_is_rejected():
    with pytest.raises(ValueError, match="1 group"):
        get_test_indices(["a"] * 9, 9)
