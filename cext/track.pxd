# The prediction and update steps of one track. The factors were tuned on simulated swarms.

from libc.math cimport expf, fabsf, hypotf, logf, sqrtf
from libc.stdint cimport int64_t

from event cimport SLICE_US
from motion cimport (Covariance, KalmanState, Moments, add_variance, blend_covariances, compensate_motion,
                     compute_determinant, compute_mahalanobis2, correct, get_process_noise, invert, predict)

cdef enum:
    # In slices.
    CONFIRMED = 4
    SETTLED = 8
    ENTERED = 12
    SPLIT_OCCLUSION = 5
    MAX_MISSED = 10
    MAX_OCCLUDED = 80

cdef struct Track:
    int64_t id
    int tracklet_index  # incremented at each possible identity switch; tracklets are linked later
    int64_t parent_id  # the adjacent track at creation, while they stay close; otherwise 0
    KalmanState motion
    Covariance shape
    float events  # per slice
    int hit_count, miss_count, occluded_count, split_score
    int core_count  # consecutive slices in which its points had a compact core
    bint is_terminated
    # State of the current slice:
    int cluster
    bint at_edge
    float interference, log_density
    Covariance gate, inverse_gate


cdef inline int64_t get_tracklet_id(const Track* track) noexcept nogil:
    return track.id << 16 | track.tracklet_index & 0xFFFF


cdef inline float get_size_px(const Track* track) noexcept nogil:
    return sqrtf(track.shape.xx + track.shape.yy + 1)


cdef inline bint is_mixed(const Track* track) noexcept nogil:
    return track.interference > 0.33


cdef inline bint is_entering(const Track* track) noexcept nogil:
    return track.at_edge and track.hit_count < ENTERED


cdef inline Track create_track(int64_t id, const Moments* m, float events) noexcept nogil:
    """Initialise the velocity from an elongated cluster; in a round one the x-t slope is wing motion."""
    cdef float tt = m.tt + 0.01, linearity = (m.xt * m.xt + m.yt * m.yt) / tt / (m.xx + m.yy + 1)
    cdef float vx = linearity * m.xt / tt, vy = linearity * m.yt / tt
    cdef Covariance shape = compensate_motion(m, vx, vy)
    cdef KalmanState motion = KalmanState(m.x - vx * m.t, m.y - vy * m.t, vx, vy, 4 + (shape.xx + shape.yy) / 8, 0,
                                18 + (vx * vx + vy * vy) / 4)
    return Track(id, 0, 0, motion, shape, events, 1, 0, 0, 0, 0, False, -1, False, 0, 0, shape, shape)


cdef inline bint predict_track(Track* track, int width, int height) noexcept nogil:
    """Advance one slice. Return whether the track stays active."""
    cdef KalmanState* m = &track.motion
    predict(m, SLICE_US / 1000, get_process_noise(m) * (8 if track.at_edge else 1))
    cdef float inside = min(m.x, m.y, width - m.x, height - m.y)
    track.at_edge, track.cluster, track.interference = inside < 1.5 * get_size_px(track), -1, 0
    track.split_score = max(track.split_score - 1, 0)
    update_gate(track)
    return not (track.is_terminated or inside < -get_size_px(track) or track.occluded_count > MAX_OCCLUDED
                or track.miss_count > (MAX_MISSED if track.hit_count >= CONFIRMED else 2))


cdef inline void update_gate(Track* track) noexcept nogil:
    """The gate is more isotropic than the shape, because wings move beyond the recent covariance."""
    track.gate = add_variance(track.shape,
                              0.6 * track.motion.position_variance + 0.05 * (track.shape.xx + track.shape.yy) + 4)
    track.inverse_gate = invert(track.gate)
    track.log_density = logf(track.events) - 0.5 * logf(compute_determinant(track.gate))


cdef inline float compute_point_distance2(const Track* track, Covariance inverse_covariance, float x, float y,
                                          float t) noexcept nogil:
    cdef const KalmanState* m = &track.motion
    return compute_mahalanobis2(inverse_covariance, x - m.x - m.vx * t, y - m.y - m.vy * t)


cdef inline float compute_cluster_distance2(const Track* track, Covariance other, float x, float y,
                                            float t) noexcept nogil:
    """Return the squared Mahalanobis distance to a cluster with covariance `other`."""
    return compute_point_distance2(track, invert(blend_covariances(track.gate, 1, other, 1)), x, y, t)


cdef inline float compute_association_cost(const Track* track, const Moments* m, float events) noexcept nogil:
    cdef Covariance other = add_variance(compensate_motion(m, track.motion.vx, track.motion.vy), 6)
    cdef float cost = compute_cluster_distance2(track, other, m.x, m.y, m.t)
    if not cost < 4.5:
        return 1e6
    cost += 2.4 * fabsf(logf(events / track.events))
    cost += fabsf(logf((other.xx + other.yy) / (track.shape.xx + track.shape.yy + 12)))
    return min(<float>1e6, cost + (track.hit_count < CONFIRMED) + (track.parent_id != 0))


cdef inline float compute_interference(const Track* track, const Track* other_track) noexcept nogil:
    """Return the expected events of `other_track` per event of `track`, at the position of `track`."""
    cdef float overlap = expf(-0.5 * compute_cluster_distance2(track, other_track.gate, other_track.motion.x,
                                                               other_track.motion.y, 0))
    cdef Covariance combined = blend_covariances(track.gate, 1, other_track.gate, 1)
    cdef float area_fraction = 2 * sqrtf(compute_determinant(track.gate) / compute_determinant(combined))
    return other_track.events / track.events * area_fraction * overlap


cdef inline bint are_close(const Track* a, const Track* b) noexcept nogil:
    return hypotf(a.motion.x - b.motion.x, a.motion.y - b.motion.y) < 1.2 * (get_size_px(a) + get_size_px(b)) + 20


cdef inline bint is_fragment_of(const Track* part, const Track* whole) noexcept nogil:
    """For touching tracks: whether `part` was created next to `whole`, stayed close and has its velocity."""
    cdef float dx = part.motion.vx - whole.motion.vx, dy = part.motion.vy - whole.motion.vy
    cdef float velocity_variance = 4 * (part.motion.velocity_variance + whole.motion.velocity_variance)
    cdef float wing_velocity = 0.01 * (get_size_px(part) + get_size_px(whole))
    cdef float distance = hypotf(part.motion.x - whole.motion.x, part.motion.y - whole.motion.y)
    return (part.parent_id == whole.id and part.hit_count >= 3
            and distance < 3 * (get_size_px(part) + get_size_px(whole))
            and dx * dx + dy * dy < velocity_variance + wing_velocity * wing_velocity)


cdef inline void merge_fragment(Track* whole, Track* part) noexcept nogil:
    cdef float fraction = part.events / (whole.events + part.events)
    cdef float dx = part.motion.x - whole.motion.x, dy = part.motion.y - whole.motion.y
    whole.shape = blend_covariances(whole.shape, 1 - fraction, part.shape, fraction)
    whole.shape = blend_covariances(whole.shape, 1, Covariance(dx * dx, dx * dy, dy * dy), fraction * (1 - fraction))
    whole.motion.x, whole.motion.y = whole.motion.x + fraction * dx, whole.motion.y + fraction * dy
    whole.events += part.events
    update_gate(whole)
    part.is_terminated = True


cdef inline void mark_occluded(Track* track) noexcept nogil:
    track.occluded_count += 1
    track.tracklet_index += track.occluded_count == SPLIT_OCCLUSION and is_mixed(track)


cdef inline void mark_missed(Track* track) noexcept nogil:
    mark_occluded(track)
    track.miss_count += track.interference < 1
    track.events *= 1 if is_mixed(track) else 0.9


cdef inline void update_track(Track* track, const Moments* m, float events) noexcept nogil:
    cdef float x = m.x - track.motion.vx * m.t, y = m.y - track.motion.vy * m.t, dx, dy
    cdef float size2 = track.shape.xx + track.shape.yy
    cdef float fraction = max(1.0 / (track.hit_count + 1), 0.25 if is_entering(track) else 0.06)
    # Measurement noise: the event centroid oscillates with the wings.
    cdef float variance = 1 + size2 * (0.1 + 0.5 / m.n) * max(track.events / events, 1)
    cdef Covariance spread = compensate_motion(m, track.motion.vx, track.motion.vy)
    track.miss_count = 0
    if is_mixed(track):
        correct(&track.motion, x, y, variance * (4 + 250 * track.interference))
        mark_occluded(track)
        return
    if track.hit_count >= SETTLED and not track.events / 7 < events < track.events * 2.8:
        track.tracklet_index, track.hit_count, fraction = track.tracklet_index + 1, CONFIRMED, 0.5
    correct(&track.motion, x, y, variance)
    dx, dy = x - track.motion.x, y - track.motion.y
    spread = blend_covariances(spread, 1, Covariance(dx * dx, dx * dy, dy * dy), 1)
    # Limit the growth of a settled shape, so that the track does not absorb passing objects.
    cdef float growth = min(1, 2 * (size2 + 4) / (spread.xx + spread.yy + 1)) if track.hit_count >= 6 else 1
    track.shape = blend_covariances(track.shape, 1 - fraction, spread, fraction * growth)
    track.events += fraction * (events - track.events)
    track.hit_count, track.occluded_count = track.hit_count + 1, 0
