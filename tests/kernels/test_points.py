import numpy as np
import pytest

from mothlab.bench import reference_points as reference
from mothtrap.errors import InputError
from mothtrap.kernels.grouping import query_balls
from mothtrap.kernels.points import PointCloud
from mothtrap.kernels.sampling import sample_farthest_points
from mothtrap.kernels.spacing import compute_mean_spacing
from mothtrap.kernels.stabilisation import stabilise_cloud

SHAPES = {
    "cube": lambda rng, size: rng.random((size, 3)),
    "tube": lambda rng, size: rng.normal(0, 3, (size, 3)) + np.outer(rng.random(size), [50, 300, 200]),
    "grid with ties": lambda rng, size: rng.integers(6, size=(size, 3)),
    "outliers": lambda rng, size: rng.normal(0, 1, (size, 3)) * np.where(rng.random((size, 1)) < 0.02, 1e4, 1),
    "single position": lambda rng, size: np.full((size, 3), 7),
}


@pytest.fixture(params=[(shape, size) for shape in SHAPES for size in (1, 33, 96, 700)] + [("tube", 3300)], ids=str)
def cloud(request):
    shape, size = request.param
    return SHAPES[shape](np.random.default_rng(size), size).astype(np.float32)


def test_each_sample_is_farthest_from_previous_samples(cloud):
    samples = sample_farthest_points(cloud, min(len(cloud), 150))
    assert samples[0] == 0
    assert len(set(samples.tolist())) == len(samples)
    distances = np.full(len(cloud), np.inf, np.float32)
    for index in samples:
        assert distances[index] == distances.max()
        distances = np.minimum(distances, ((cloud - cloud[index]) ** 2).sum(axis=1))


def test_sampling_without_ties_matches_reference():
    cloud = np.random.default_rng(0).random((500, 3), np.float32)
    assert sample_farthest_points(cloud, 500).tolist() == reference.sample_farthest_points(cloud, 500).tolist()


@pytest.mark.parametrize("neighbours", [1, 40])
def test_spacing_matches_kd_tree(cloud, neighbours):
    neighbours = min(neighbours, len(cloud))
    np.testing.assert_allclose(
        compute_mean_spacing(cloud, neighbours), reference.compute_mean_spacing(cloud, neighbours), 2e-4, 1e-5
    )


def test_ball_query_matches_distance_matrix(cloud):
    rng = np.random.default_rng(1)
    arguments = (
        cloud,
        rng.integers(len(cloud), size=9),
        (1e-6, 0.3, 2.0, 9.0),
        (2, 4, 40, 8),
        rng.integers(-1, 2, len(cloud)),
    )
    actual, expected = query_balls(*arguments), reference.query_balls(*arguments)
    for array, expected_array in zip([*actual.members, *actual[2:]], [*expected.members, *expected[2:]], strict=True):
        np.testing.assert_array_equal(array, expected_array)
    np.testing.assert_allclose(np.hstack(actual.offsets), np.hstack(expected.offsets), 1e-6)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize(("size", "speed"), [(7, 1), (150, 0.02), (150, 3), (4096, -1)])
def test_stabilisation_matches_least_squares(size, speed, degree):
    rng = np.random.default_rng(size)
    t = rng.uniform(0, 200, size)
    path = np.column_stack([600 + speed * t, 300 + speed * t**2 / 400, t])
    xyz = (path + rng.standard_t(3, (size, 3)) * [5, 3, 0]).astype(np.float32)
    cloud = PointCloud(xyz, rng.choice(np.array([-1, 1], np.int8), size))
    actual, expected = stabilise_cloud(cloud, degree, 3, 0.08), reference.stabilise_cloud(cloud, degree, 3, 0.08)
    np.testing.assert_allclose(actual.xyz, expected.xyz, atol=1e-4)
    np.testing.assert_array_equal(actual.polarity, expected.polarity)
    assert actual.path_length == pytest.approx(expected.path_length, rel=1e-4)


def test_sampling_accepts_any_layout_and_dtype():
    cloud = np.random.default_rng(2).integers(1000, size=(3, 200)).T[::2]
    assert (
        sample_farthest_points(cloud, 20).tolist()
        == sample_farthest_points(cloud.astype(np.float32, order="C"), 20).tolist()
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda: sample_farthest_points(np.zeros((0, 3)), 1),
        lambda: sample_farthest_points(np.zeros((5, 2)), 1),
        lambda: sample_farthest_points(np.zeros((5, 3)), 6),
        lambda: sample_farthest_points([[0, 0, np.nan]], 1),
        lambda: compute_mean_spacing([[0, 0, 1e30]], 1),
        lambda: compute_mean_spacing(np.zeros((5, 3)), 6),
        lambda: query_balls(np.zeros((5, 3)), np.array([5]), [1.0], [2]),
        lambda: query_balls(np.zeros((5, 3)), np.array([0]), [np.nan], [2]),
        lambda: query_balls(np.zeros((5, 3)), np.array([0]), [1.0], [0]),
        lambda: stabilise_cloud(PointCloud(np.zeros((5, 3)), np.ones(4)), 2, 3, 1),
        lambda: stabilise_cloud(PointCloud(np.zeros((5, 3)), np.ones(5)), 4, 3, 1),
    ],
)
def test_invalid_input_is_rejected(call):
    with pytest.raises(InputError):
        call()
