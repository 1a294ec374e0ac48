# The layout of a template: SAMPLE_COUNT samples on a grid, then one that holds the background colour.

from libc.stdint cimport int16_t

cdef enum:
    GRID_SIDE = 10
    SAMPLE_COUNT = GRID_SIDE * GRID_SIDE

cdef struct Sample:
    int16_t x, y
    int16_t colour[3]  # multiplied by the gains, so independent of exposure and white balance
    int16_t deviation  # from the background; 0 if the sample is not on the object
