"""Label propagation over a nearest-neighbour graph of embeddings (Zhou et al. 2004)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import cg
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE

from mothtrap.inference.heads import Floats, normalise_l2

UNLABELLED = -1
MIN_CONFIDENCE = 0.7

_MAX_NEIGHBOUR_COUNT = 15
_ALPHA = 0.9  # the fraction of a label that each step propagates
_LOGIT_SCALE = 20.0
_GRAPH_WEIGHT = 0.5
_QUERY_BLOCK_SIZE, _BUCKET_SIZE = 128, 16
_MAX_TSNE_COUNT = 2000
_CLUSTER_RADIUS = 5.0  # in t-SNE units, whose scale is nearly constant


class PropagatedLabels(NamedTuple):
    """The class index and confidence of each item."""

    indices: NDArray[np.int64]
    confidences: NDArray[np.float64]


def propagate_labels(embeddings: Floats, indices: NDArray[np.int64]) -> PropagatedLabels:
    """Label unit-norm `embeddings`. `indices` holds a class index, or `UNLABELLED`, for each item.

    The graph diffusion is averaged with the similarity to each class mean, which alone decides for items that no label
    reaches. The confidence is reduced for an item that is atypical of its class.
    """
    seeds = (indices[:, None] == np.arange(indices.max() + 1)).astype(float)
    similarity = embeddings @ normalise_l2((seeds.T @ embeddings).astype(np.float32)).T
    direct = np.exp(_LOGIT_SCALE * (similarity - similarity.max(axis=1, keepdims=True)))
    neighbour_count = int(np.clip(len(indices) / seeds.shape[1] / 2, 1, _MAX_NEIGHBOUR_COUNT))
    diffused = _diffuse_labels(_build_graph(embeddings, neighbour_count), seeds / seeds.sum(axis=0))
    fractions = _normalise_rows(
        _GRAPH_WEIGHT * _normalise_rows(diffused) + (1 - _GRAPH_WEIGHT) * _normalise_rows(direct)
    )
    predicted = np.where(indices == UNLABELLED, fractions.argmax(axis=1), indices)
    rows = np.arange(len(predicted))
    confidences = fractions[rows, predicted] * _compute_typicality(similarity[rows, predicted], indices, embeddings)
    return PropagatedLabels(predicted, np.where(indices == UNLABELLED, confidences, 1.0))


def _normalise_rows(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(scores / (scores.sum(axis=1, keepdims=True) + 1e-12))


def find_nearest_neighbours(queries: Floats, embeddings: Floats, count: int) -> tuple[Floats, NDArray[np.intp]]:
    """Return the similarities and indices of each query's `count` nearest embeddings, nearest first.

    They lie in the `count` buckets with the largest maxima, and a maximum is much cheaper than a partition.
    """
    bucket_count = max(-(-len(embeddings) // _BUCKET_SIZE), count)
    table = np.full((_QUERY_BLOCK_SIZE, _BUCKET_SIZE * bucket_count), -np.inf, np.float32)
    found = []
    for start in range(0, len(queries), _QUERY_BLOCK_SIZE):
        rows = table[: len(block := queries[start : start + _QUERY_BLOCK_SIZE])]
        np.matmul(block, embeddings.T, out=rows[:, : len(embeddings)])
        best = rows.reshape(-1, _BUCKET_SIZE, bucket_count).max(axis=1).argpartition(-count)[:, -count:]
        members = (best[:, None] + bucket_count * np.arange(_BUCKET_SIZE)[:, None]).reshape(len(rows), -1)
        members = np.take_along_axis(members, np.take_along_axis(rows, members, 1).argsort()[:, : -count - 1 : -1], 1)
        found.append((np.take_along_axis(rows, members, 1), members))
    similarity, members = map(np.concatenate, zip(*found, strict=True))
    return similarity, members


def _build_graph(embeddings: Floats, neighbour_count: int) -> sparse.csr_matrix:
    """Return the symmetric, degree-normalised adjacency matrix."""
    similarity, members = find_nearest_neighbours(
        embeddings, embeddings, neighbour_count + 1
    )  # the first is itself, or a copy
    starts, size = neighbour_count * np.arange(len(members) + 1), len(members)
    adjacency = sparse.csr_matrix(
        (similarity[:, 1:].clip(0).ravel() ** 3, members[:, 1:].ravel(), starts), (size, size)
    )
    adjacency = adjacency + adjacency.T
    scale = sparse.diags(1 / np.sqrt(np.ravel(adjacency.sum(axis=1)) + 1e-12))
    return scale @ adjacency @ scale


def _diffuse_labels(graph: sparse.csr_matrix, seeds: NDArray[np.float64]) -> NDArray[np.float64]:
    system = sparse.identity(graph.shape[0]) - _ALPHA * graph
    return np.column_stack([cg(system, column, atol=1e-9)[0] for column in seeds.T]).clip(0)


def _compute_typicality(similarity: Floats, indices: NDArray[np.int64], embeddings: Floats) -> NDArray[np.float64]:
    """Return 1 at 0.8 of the seeds' median similarity to their class, falling to 0 at a third of it."""
    members = [embeddings[indices == index] for index in range(indices.max() + 1)]
    member_similarities = [
        (class_embeddings * normalise_l2(class_embeddings.sum(axis=0) - class_embeddings)).sum(axis=1)
        for class_embeddings in members
        if len(class_embeddings) > 1
    ]
    expected = float(np.median(np.concatenate(member_similarities) if member_similarities else similarity))
    return np.asarray(np.interp(similarity / max(expected, 1e-6), (1 / 3, 0.8), (0, 1)))


def project_tsne(embeddings: Floats, seed: int) -> Floats:
    """Return 2D positions for plotting only: propagation uses the full space.

    A large set is subsampled, and the other items are interpolated from their nearest sampled neighbours.
    """
    chosen = np.random.default_rng(seed).permutation(len(embeddings))[:_MAX_TSNE_COUNT]
    tsne = TSNE(perplexity=min(30.0, (len(chosen) - 1) / 3), init="random", random_state=seed, max_iter=500)
    fitted = tsne.fit_transform(embeddings[chosen])
    neighbour_positions = fitted[find_nearest_neighbours(embeddings, embeddings[chosen], 3)[1]]
    weights = (np.linalg.norm(neighbour_positions - neighbour_positions[:, :1], axis=2) < _CLUSTER_RADIUS) * np.array(
        [3, 2, 1], np.float32
    )
    positions = (neighbour_positions * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
    positions[chosen] = fitted
    return np.asarray(positions, np.float32)


def select_representative_items(embeddings: Floats, count: int, seed: int) -> NDArray[np.int64]:
    """Return the index of the item nearest to each of `count` k-means centres."""
    clusters = KMeans(min(count, len(np.unique(embeddings, axis=0))), n_init=1, random_state=seed)
    return np.unique(clusters.fit_transform(embeddings).argmin(axis=0))
