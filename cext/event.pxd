# The layouts that the event kernels share. The matching NumPy dtypes are in mothtrap.kernels.

from libc.stdint cimport int16_t, int32_t, int64_t, uint16_t

cdef struct Event:
    uint16_t x
    uint16_t y
    int16_t p
    int64_t t

# An event that represents `weight` events.
cdef struct Point:
    uint16_t x
    uint16_t y
    int16_t p
    uint16_t weight
    int64_t t

# Neighbouring events of one slice of time: points[start:stop].
cdef struct Cluster:
    int32_t slice
    int32_t start
    int32_t stop
    int32_t events
    float z_score  # of the event count, relative to the noise
    float noise  # expected events per pixel

cdef enum:
    SLICE_US = 5000
    SLICES = 20
    BIN_US = 250  # of time signals
    MAX_CLUSTERS = 256  # in one slice
    MAX_POINTS = 512  # of one cluster
    CELL_SHIFT = 4  # cells are 16 pixels wide

# A track in one slice, at the slice's middle. Its events are points[start:stop].
cdef struct Sample:
    int64_t track
    int64_t t
    float x
    float y
    float vx  # pixels per millisecond
    float vy
    float xx  # the covariance of the events, after motion compensation
    float xy
    float yy
    int32_t events
    int32_t start
    int32_t stop
    int32_t is_mixed  # overlaps another track
    int32_t is_fragment  # created next to another track, and still close to it
    int32_t neighbour_count  # other tracks nearby
