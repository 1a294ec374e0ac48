"""FoldingNet (Yang et al. 2018), the paper's second descriptor: an autoencoder, which needs no labels.

The encoder pools over each point's neighbours. The decoder folds a Gaussian cloud twice into the input's shape.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from mothlab.networks.layers import Gather
from mothlab.networks.tensorflow_setup import keras, tf
from mothtrap.inference.heads import Floats, normalise_l2
from mothtrap.io.progress import track_progress
from mothtrap.kernels.points import PointCloud
from mothtrap.kernels.sampling import sample_farthest_points

FEATURES, NEIGHBOURS = 1024, 40  # as in the paper
# Fewer points and narrower layers than the paper's, so that it trains on a CPU in minutes.
POINTS = 128
_WIDTH, _BATCH_SIZE, _MAX_TRAINING_COUNT = 32, 16, 2000

layers = keras.layers


class Graphs(NamedTuple):
    """Points, their local covariances and their nearest-neighbour indices."""

    xyz: Floats
    covariances: Floats
    neighbours: NDArray[np.int32]


def compute_foldingnet_embeddings[T](
    examples: Sequence[T], load_cloud: Callable[[T], PointCloud], epochs: int, seed: int
) -> Floats:
    """Train on a sample of `examples` and return a unit embedding for each."""

    def build_graphs(indices: Iterable[int]) -> Graphs:
        return Graphs(*map(np.stack, zip(*(_build_graph(load_cloud(examples[i])) for i in indices), strict=True)))

    all_indices = np.arange(len(examples))
    encoder, _ = train_foldingnet(
        build_graphs(np.random.default_rng(seed).permutation(all_indices)[:_MAX_TRAINING_COUNT]), epochs, seed
    )
    batches = track_progress(np.array_split(all_indices, -(-len(examples) // _BATCH_SIZE)), "Describing")
    codes = np.concatenate([encoder.predict_on_batch(list(build_graphs(indices))) for indices in batches])
    return normalise_l2(codes - codes.mean(axis=0))


def train_foldingnet(graphs: Graphs, epochs: int, seed: int) -> tuple[keras.Model, list[float]]:
    """Return the trained encoder, and each epoch's mean Chamfer distance."""
    keras.utils.set_random_seed(seed)
    rng, encoder, size = np.random.default_rng(seed), _build_encoder(), len(graphs.xyz)
    model = keras.Model(
        encoder.inputs, _decode_cloud(encoder.output, rng.normal(0, 0.3, (1, POINTS, 3)).astype(np.float32))
    )
    model.compile(keras.optimizers.Adam(1e-3), _compute_chamfer_distance, jit_compile=False)
    batch, losses = min(_BATCH_SIZE, size), []
    for _ in track_progress(range(epochs), "Training FoldingNet"):
        order = rng.permutation(size)[: size // batch * batch].reshape(-1, batch)
        steps = [model.train_on_batch([part[indices] for part in graphs], graphs.xyz[indices]) for indices in order]
        losses.append(float(np.mean(steps)))
    return encoder, losses


def _build_graph(cloud: PointCloud) -> Graphs:
    xyz = cloud.xyz[np.resize(sample_farthest_points(cloud.xyz, min(POINTS, len(cloud.xyz))), POINTS)]
    neighbours = cKDTree(xyz).query(xyz, NEIGHBOURS)[1].astype(np.int32)
    offsets = xyz[neighbours] - xyz[neighbours].mean(axis=1, keepdims=True)
    return Graphs(xyz, (offsets.transpose(0, 2, 1) @ offsets / NEIGHBOURS).reshape(POINTS, 9), neighbours)


def _build_encoder() -> keras.Model:
    xyz, covariances = keras.Input((POINTS, 3)), keras.Input((POINTS, 9))
    neighbours = keras.Input((POINTS, NEIGHBOURS), dtype="int32")
    x = layers.Concatenate()([xyz, covariances])
    for _ in range(3):
        x = layers.Dense(_WIDTH // 2, "relu")(x)
    for width, activation in ((_WIDTH, "relu"), (8 * _WIDTH, None)):
        x = layers.Dense(width, activation)(keras.ops.max(Gather()(x, neighbours), axis=2))
    code = layers.Dense(FEATURES)(layers.Dense(8 * _WIDTH, "relu")(keras.ops.max(x, axis=1)))
    return keras.Model([xyz, covariances, neighbours], code)


def _decode_cloud(code: Any, start: Floats) -> Any:
    """A dense layer on the code joined to each point is the sum of one on each, and the code's is needed only once."""
    points = keras.ops.zeros_like(code[:, None, :3]) + start
    for _ in range(2):
        x = layers.ReLU()(layers.Dense(2 * _WIDTH)(code)[:, None] + layers.Dense(2 * _WIDTH)(points))
        points = layers.Dense(3)(layers.Dense(2 * _WIDTH, "relu")(x))
    return points


def _compute_chamfer_distance(truth: Any, folded: Any) -> Any:
    """The larger of the two mean distances, from each cloud to the other."""
    lengths = [tf.reduce_sum(cloud**2, axis=2) for cloud in (truth, folded)]
    squares = lengths[0][:, :, None] + lengths[1][:, None] - 2 * tf.matmul(truth, folded, transpose_b=True)
    means = [tf.reduce_mean(tf.sqrt(tf.maximum(tf.reduce_min(squares, axis), 1e-8)), axis=1) for axis in (1, 2)]
    return tf.maximum(*means)
