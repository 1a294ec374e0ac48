# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The Kalman state at each end of a tracklet, and the distances between an end and a later start."""

from libc.math cimport fabsf, hypotf, log1pf, logf, sqrtf
from libc.stdint cimport int64_t

from event cimport Sample
from motion cimport (Covariance, KalmanState, compute_determinant, compute_mahalanobis2, correct, get_process_noise,
                     invert, predict)

cdef enum:
    FILTER_SAMPLES = 24

cdef struct Endpoint:
    int64_t track, t
    KalmanState state
    float size_px, events, edge_px, sample_count


def estimate_endpoint(const Sample[::1] samples, bint at_end, int width, int height):
    """Run the tracker's Kalman filter towards one end of `samples`. Return the fields of an `ENDPOINT`."""
    cdef Py_ssize_t i, count = min(samples.shape[0], <Py_ssize_t>FILTER_SAMPLES), direction = 1 if at_end else -1
    cdef const Sample* sample = &samples[samples.shape[0] - count if at_end else count - 1]
    cdef float events = 0, size2 = 0
    for i in range(count):
        events += sample[i * direction].events
        size2 += sample[i * direction].events * (sample[i * direction].xx + sample[i * direction].yy)
    size2 = max(size2 / events, 0) + 1
    cdef float variance = 1 + size2 * (0.1 + 0.5 * count / events)
    cdef KalmanState m = KalmanState(sample.x, sample.y, 0, 0, variance, 0, 100)
    for i in range(count - 1):
        predict(&m, (sample[direction].t - sample.t) * direction * 0.001, get_process_noise(&m))
        sample += direction
        correct(&m, sample.x, sample.y, variance)
    return (sample.track >> 16, sample.t, m.x, m.y, direction * m.vx, direction * m.vy, m.position_variance,
            direction * m.covariance, m.velocity_variance, sqrtf(size2), events / count,
            max(min(m.x, m.y, width - m.x, height - m.y), 0), samples.shape[0])


cdef void compare_endpoints(const Endpoint* end, const Endpoint* start, float* out) noexcept nogil:
    cdef KalmanState a = end.state, b = start.state
    cdef float gap_ms = (start.t - end.t) * 0.001, size_px = max(end.size_px, start.size_px)
    predict(&a, max(gap_ms, 0), get_process_noise(&a))
    # The joint covariance of position and velocity, which is the same along both axes.
    cdef Covariance total = Covariance(a.position_variance + b.position_variance, a.covariance + b.covariance,
                                       a.velocity_variance + b.velocity_variance)
    cdef float dx = b.x - a.x - a.vx * min(gap_ms, 0), dy = b.y - a.y - a.vy * min(gap_ms, 0)
    cdef float dvx = b.vx - a.vx, dvy = b.vy - a.vy
    cdef float[14] features = [
        log1pf(compute_mahalanobis2(invert(total), dx, dvx) + compute_mahalanobis2(invert(total), dy, dvy)),
        log1pf((dx * dx + dy * dy) / total.xx),
        log1pf((dvx * dvx + dvy * dvy) / total.yy),
        logf(compute_determinant(total)),
        log1pf(hypotf(dx - dvx * gap_ms / 2, dy - dvy * gap_ms / 2) / size_px),
        logf(max(gap_ms, -40) + 50),
        fabsf(logf((hypotf(b.vx, b.vy) + <float>0.1) / (hypotf(a.vx, a.vy) + <float>0.1))),
        logf(hypotf(a.vx, a.vy) + hypotf(b.vx, b.vy) + <float>0.1),
        fabsf(logf(start.size_px / end.size_px)),
        fabsf(logf(start.events / end.events)),
        logf(min(start.events, end.events)),
        logf(min(start.sample_count, end.sample_count, <float>FILTER_SAMPLES)),
        log1pf(min(min(start.edge_px, end.edge_px) / size_px, 10)),
        start.track == end.track,
    ]
    cdef int i
    for i in range(14):
        out[i] = features[i]


def compute_link_features(const Endpoint[::1] ends, const Endpoint[::1] starts, float[:, :, ::1] out):
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(ends.shape[0]):
            for j in range(starts.shape[0]):
                compare_endpoints(&ends[i], &starts[j], &out[i, j, 0])
