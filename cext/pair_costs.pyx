# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The gated cost of assigning each detection to each track."""

from libc.math cimport INFINITY, fabsf, sqrtf

from compiler cimport hot

cdef extern from *:
    ctypedef double* unaliased_doubles "double* __restrict__"

cdef enum:  # the rows of a feature table
    X, Y, LOG_LENGTH, LOG_BREADTH, BRIGHTNESS, REDNESS, BLUENESS, SHAPE_WEIGHT, PENALTY, RADIUS, GATE, FEATURE_COUNT

cdef struct Weights:
    float distance, length, breadth, brightness, hue, overlap, max_length


cdef hot fill_row(const float* track, const float* detections, Py_ssize_t count, Weights weights,
                  unaliased_doubles costs) noexcept nogil:
    cdef Py_ssize_t i
    cdef float across, down, distance, length, breadth, shape_weight, appearance, cost
    cdef float track_shape_weight = track[SHAPE_WEIGHT]  # a conditional load would prevent vectorisation
    for i in range(count):
        across, down = detections[X * count + i] - track[X], detections[Y * count + i] - track[Y]
        distance = sqrtf(across * across + down * down)
        length = detections[LOG_LENGTH * count + i] - track[LOG_LENGTH]
        breadth = detections[LOG_BREADTH * count + i] - track[LOG_BREADTH]
        shape_weight = detections[SHAPE_WEIGHT * count + i]
        # Truncation explains only why the smaller of the two is smaller.
        shape_weight = shape_weight if length + breadth < 0 else track_shape_weight
        appearance = (
            (weights.length * fabsf(length) + weights.breadth * fabsf(breadth)) * shape_weight
            + weights.brightness * fabsf(detections[BRIGHTNESS * count + i] - track[BRIGHTNESS])
            + weights.hue * fabsf(detections[REDNESS * count + i] - track[REDNESS])
            + weights.hue * fabsf(detections[BLUENESS * count + i] - track[BLUENESS])
        )
        cost = (
            track[PENALTY] + weights.distance * distance
            + appearance * (weights.overlap if distance <= track[RADIUS] else <float>1)
        )
        cost += <float>0 if fabsf(length) * shape_weight <= weights.max_length else <float>INFINITY
        costs[i] = cost + (<float>0 if distance <= track[GATE] else <float>INFINITY)


def fill(const float[:, ::1] tracks, const float[:, ::1] detections, weights, double[:, ::1] costs):
    cdef Weights scale
    cdef float track[FEATURE_COUNT]
    cdef Py_ssize_t row, feature
    scale = Weights(weights[0], weights[1], weights[2], weights[3], weights[4], weights[5], weights[6])
    with nogil:
        for row in range(tracks.shape[1]):
            for feature in range(FEATURE_COUNT):
                track[feature] = tracks[feature, row]
            fill_row(track, &detections[0, 0], detections.shape[1], scale, &costs[row, 0])
