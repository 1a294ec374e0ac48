# Moments of event coordinates, 2 x 2 covariances, and a constant-velocity Kalman filter.
# Units are pixels and milliseconds, and time 0 is the middle of the slice.

cdef struct Covariance:
    float xx, xy, yy

cdef struct Moments:
    double n, x, y, t, xx, xy, yy, xt, yt, tt

cdef struct KalmanState:
    float x, y, vx, vy
    float position_variance, covariance, velocity_variance  # the same along both axes


cdef inline void add_point(Moments* m, double x, double y, double t) noexcept nogil:
    m.n, m.x, m.y, m.t = m.n + 1, m.x + x, m.y + y, m.t + t
    m.xx, m.xy, m.yy = m.xx + x * x, m.xy + x * y, m.yy + y * y
    m.xt, m.yt, m.tt = m.xt + x * t, m.yt + y * t, m.tt + t * t


cdef inline void add_moments(Moments* total, const Moments* m) noexcept nogil:
    cdef size_t i
    for i in range(sizeof(Moments) // sizeof(double)):
        (<double*>total)[i] += (<const double*>m)[i]


cdef inline Moments centre_moments(Moments m) noexcept nogil:
    """Convert raw sums to means and covariances."""
    cdef double x = m.x / m.n, y = m.y / m.n, t = m.t / m.n
    return Moments(m.n, x, y, t, m.xx / m.n - x * x, m.xy / m.n - x * y, m.yy / m.n - y * y,
                   m.xt / m.n - x * t, m.yt / m.n - y * t, m.tt / m.n - t * t)


cdef inline Covariance compensate_motion(const Moments* m, float vx, float vy) noexcept nogil:
    return Covariance(m.xx - 2 * vx * m.xt + vx * vx * m.tt, m.xy - vx * m.yt - vy * m.xt + vx * vy * m.tt,
                  m.yy - 2 * vy * m.yt + vy * vy * m.tt)


cdef inline Covariance add_variance(Covariance s, float variance) noexcept nogil:
    return Covariance(s.xx + variance, s.xy, s.yy + variance)


cdef inline Covariance blend_covariances(Covariance a, float weight_a, Covariance b, float weight_b) noexcept nogil:
    return Covariance(weight_a * a.xx + weight_b * b.xx, weight_a * a.xy + weight_b * b.xy,
                      weight_a * a.yy + weight_b * b.yy)


cdef inline float compute_determinant(Covariance s) noexcept nogil:
    return max(s.xx * s.yy - s.xy * s.xy, <float>1e-3)


cdef inline Covariance invert(Covariance s) noexcept nogil:
    cdef float scale = 1 / compute_determinant(s)
    return Covariance(s.yy * scale, -s.xy * scale, s.xx * scale)


cdef inline float compute_mahalanobis2(Covariance inverse_covariance, float dx, float dy) noexcept nogil:
    return (inverse_covariance.xx * dx + 2 * inverse_covariance.xy * dy) * dx + inverse_covariance.yy * dy * dy


cdef inline float get_process_noise(const KalmanState* m) noexcept nogil:
    return 0.0014 + 0.0003 * (m.vx * m.vx + m.vy * m.vy)


cdef inline void predict(KalmanState* m, float dt, float process_noise) noexcept nogil:
    """`process_noise` is the velocity variance added per millisecond."""
    m.x, m.y = m.x + m.vx * dt, m.y + m.vy * dt
    m.position_variance += dt * (2 * m.covariance + dt * (m.velocity_variance + dt * process_noise / 3))
    m.covariance += dt * (m.velocity_variance + dt * process_noise / 2)
    m.velocity_variance += dt * process_noise


cdef inline void correct(KalmanState* m, float x, float y, float variance) noexcept nogil:
    cdef float position_gain = m.position_variance / (m.position_variance + variance)
    cdef float velocity_gain = m.covariance / (m.position_variance + variance), dx = x - m.x, dy = y - m.y
    m.x, m.y = m.x + position_gain * dx, m.y + position_gain * dy
    m.vx, m.vy = m.vx + velocity_gain * dx, m.vy + velocity_gain * dy
    m.velocity_variance -= velocity_gain * m.covariance
    m.covariance *= 1 - position_gain
    m.position_variance *= 1 - position_gain
