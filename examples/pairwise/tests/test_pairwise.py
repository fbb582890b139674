import numpy as np
import pytest
from pairwise import gpu_count, squared_distances

needs_gpu = pytest.mark.skipif(not gpu_count(), reason="needs a GPU")


@needs_gpu
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (3, 5, 2), (300, 257, 64)])
def test_matches_the_reference(m, n, k):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(m, k)), random.normal(size=(n, k))
    expected = ((a[:, None] - b[None]) ** 2).sum(-1)
    np.testing.assert_allclose(squared_distances(a, b), expected, rtol=1e-4, atol=1e-4)


@needs_gpu
def test_is_never_negative():
    points = np.random.default_rng(0).normal(loc=100, size=(50, 16))
    assert squared_distances(points, points).min() >= 0


def test_no_points_give_no_distances():
    assert squared_distances(np.zeros((0, 3)), np.ones((2, 3))).shape == (0, 2)


def test_refuses_points_of_different_dimensions():
    with pytest.raises(ValueError, match="number of dimensions"):
        squared_distances(np.ones((2, 3)), np.ones((2, 4)))
