# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Segments the object in a box from its local background, and measures its shape, colour and template."""

from libc.math cimport INFINITY, atan2, cos, fabs, sin, sqrt
from libc.stdint cimport int16_t, int32_t, uint8_t
from libc.stdlib cimport abs
from libc.string cimport memset

from template_samples cimport GRID_SIDE, SAMPLE_COUNT, Sample

cdef enum:
    RING_OFFSET_PX = 2
    MIN_DEVIATION = 4

cdef double FOREGROUND_FRACTION = 0.45  # of the contrast

cdef struct Rectangle:
    int32_t left, top, right, bottom

cdef struct Scene:
    const uint8_t* rgb
    int width, height
    int background[3]
    int threshold
    Rectangle box
    const Rectangle* neighbours
    int neighbour_count

cdef struct Appearance:
    float left, top, right, bottom, area, length, breadth, extent, red, green, blue, contrast, sharpness


cdef inline const uint8_t* get_pixel(const Scene* scene, int x, int y) noexcept nogil:
    return scene.rgb + 3 * (min(max(y, 0), scene.height - 1) * scene.width + min(max(x, 0), scene.width - 1))


cdef void estimate_background(Scene* scene) noexcept nogil:
    """Take each channel's 60th percentile on a ring around the box: neighbours and borders are mostly darker."""
    cdef int histogram[3][256]
    cdef int x, y, channel, level, below, count = 0
    cdef int left = scene.box.left - RING_OFFSET_PX, right = scene.box.right + RING_OFFSET_PX - 1
    cdef int top = scene.box.top - RING_OFFSET_PX, bottom = scene.box.bottom + RING_OFFSET_PX - 1
    memset(histogram, 0, sizeof(histogram))
    for y in range(top, bottom + 1):
        x = left
        while x <= right:
            count += 1
            for channel in range(3):
                histogram[channel][get_pixel(scene, x, y)[channel]] += 1
            x += 1 if y == top or y == bottom else right - left
    for channel in range(3):
        level, below = 0, histogram[channel][0]
        while 5 * below < 3 * count:
            level += 1
            below += histogram[channel][level]
        scene.background[channel] = level


cdef inline double get_relative_distance(const Rectangle* box, int x, int y) noexcept nogil:
    cdef double across = (2 * x + 1 - box.left - box.right) / <double>(box.right - box.left)
    cdef double down = (2 * y + 1 - box.top - box.bottom) / <double>(box.bottom - box.top)
    return across * across + down * down if max(fabs(across), fabs(down)) < 1 else INFINITY


cdef inline int get_deviation(const Scene* scene, int x, int y) noexcept nogil:
    """Return the largest channel difference from the background, or 0 if the pixel is more central in another box."""
    cdef const uint8_t* pixel = scene.rgb + 3 * (y * scene.width + x)
    cdef int i
    for i in range(scene.neighbour_count):
        if get_relative_distance(scene.neighbours + i, x, y) < get_relative_distance(&scene.box, x, y):
            return 0
    return max(
        abs(pixel[0] - scene.background[0]), abs(pixel[1] - scene.background[1]), abs(pixel[2] - scene.background[2])
    )


cdef double measure_contrast(const Scene* scene) noexcept nogil:
    """Return the mean deviation, weighted by itself so that background pixels hardly count."""
    cdef long long total = 0, squares = 0
    cdef int x, y, deviation
    for y in range(scene.box.top, scene.box.bottom):
        for x in range(scene.box.left, scene.box.right):
            deviation = get_deviation(scene, x, y)
            total += deviation
            squares += deviation * deviation
    return squares / (total + 1e-9)


cdef void measure_foreground(const Scene* scene, Appearance* result) noexcept nogil:
    cdef long long area = 0, sum_x = 0, sum_y = 0, sum_xx = 0, sum_xy = 0, sum_yy = 0
    cdef long long red = 0, green = 0, blue = 0, slope, slope_sum = 0, slope_squares = 0
    cdef Rectangle tight = Rectangle(scene.box.right, scene.box.bottom, scene.box.left, scene.box.top)
    cdef const uint8_t* pixel
    cdef int x, y
    for y in range(scene.box.top, scene.box.bottom):
        for x in range(scene.box.left, scene.box.right):
            if get_deviation(scene, x, y) >= scene.threshold:
                pixel = get_pixel(scene, x, y)
                tight = Rectangle(min(tight.left, x), min(tight.top, y), max(tight.right, x + 1), y + 1)
                area, sum_x, sum_y = area + 1, sum_x + x, sum_y + y
                sum_xx, sum_xy, sum_yy = sum_xx + x * x, sum_xy + x * y, sum_yy + y * y
                red, green, blue = red + pixel[0], green + pixel[1], blue + pixel[2]
                slope = max(
                    abs(get_pixel(scene, x + 1, y)[1] - get_pixel(scene, x - 1, y)[1]),
                    abs(get_pixel(scene, x, y + 1)[1] - get_pixel(scene, x, y - 1)[1]),
                )
                slope_sum, slope_squares = slope_sum + slope, slope_squares + slope * slope
    if area == 0:
        result[0] = Appearance(
            scene.box.left, scene.box.top, scene.box.right, scene.box.bottom, 1, 1, 1, 1, 1, 1, 1, 0, 0
        )
        return
    cdef double count = area, mean_x = sum_x / count, mean_y = sum_y / count
    # One pixel has a variance of 1/12.
    cdef double xx = sum_xx / count - mean_x * mean_x + 1 / 12.0, yy = sum_yy / count - mean_y * mean_y + 1 / 12.0
    cdef double xy = sum_xy / count - mean_x * mean_y, half_difference = sqrt((xx - yy) * (xx - yy) / 4 + xy * xy)
    result[0] = Appearance(
        tight.left, tight.top, tight.right, tight.bottom, area,
        4 * sqrt((xx + yy) / 2 + half_difference), 4 * sqrt((xx + yy) / 2 - half_difference),
        measure_extent(scene, atan2(2 * xy, xx - yy) / 2),
        red / count / (scene.background[0] + 1), green / count / (scene.background[1] + 1),
        blue / count / (scene.background[2] + 1), 0, slope_squares / (slope_sum + 1e-9),
    )


cdef double measure_extent(const Scene* scene, double axis_rad) noexcept nogil:
    cdef double cosine = cos(axis_rad), sine = sin(axis_rad), low = INFINITY, high = -INFINITY
    cdef int x, y
    for y in range(scene.box.top, scene.box.bottom):
        for x in range(scene.box.left, scene.box.right):
            if get_deviation(scene, x, y) >= scene.threshold:
                low, high = min(low, x * cosine + y * sine), max(high, x * cosine + y * sine)
    return high - low + 1


cdef void sample_template(const Scene* scene, const float* gains, Sample* samples) noexcept nogil:
    """Sample a grid over the box. One more sample holds the background colour."""
    cdef int i, x, y, channel, deviation
    for i in range(SAMPLE_COUNT):
        x = scene.box.left + (2 * (i % GRID_SIDE) + 1) * (scene.box.right - scene.box.left) // (2 * GRID_SIDE)
        y = scene.box.top + (2 * (i // GRID_SIDE) + 1) * (scene.box.bottom - scene.box.top) // (2 * GRID_SIDE)
        deviation = get_deviation(scene, x, y)
        samples[i].x, samples[i].y = x, y
        samples[i].deviation = <int16_t>(deviation * gains[1] + 1) if deviation >= scene.threshold else 0
        for channel in range(3):
            samples[i].colour[channel] = <int16_t>(get_pixel(scene, x, y)[channel] * gains[channel] + 0.5)
    samples[SAMPLE_COUNT].x = samples[SAMPLE_COUNT].y = samples[SAMPLE_COUNT].deviation = 0
    for channel in range(3):
        samples[SAMPLE_COUNT].colour[channel] = <int16_t>(scene.background[channel] * gains[channel] + 0.5)


def measure(
    const uint8_t[:, :, ::1] image, gains, const int32_t[:, ::1] boxes, int32_t[:, ::1] neighbours,
    float[:, ::1] appearances, int16_t[:, :, ::1] templates,
):
    """Measure the first `len(appearances)` boxes. `neighbours` is scratch, with the shape of `boxes`."""
    cdef Scene scene
    cdef Rectangle other
    cdef Appearance* result
    cdef Py_ssize_t index, i
    cdef double contrast
    cdef float channel_gains[3]
    channel_gains[:] = gains
    scene.rgb, scene.height, scene.width = &image[0, 0, 0], image.shape[0], image.shape[1]
    scene.neighbours = <Rectangle*>&neighbours[0, 0]
    with nogil:
        for index in range(appearances.shape[0]):
            scene.box, scene.neighbour_count = (<Rectangle*>&boxes[index, 0])[0], 0
            for i in range(boxes.shape[0]):
                other = (<Rectangle*>&boxes[i, 0])[0]
                if (i != index and other.left < scene.box.right and scene.box.left < other.right
                        and other.top < scene.box.bottom and scene.box.top < other.bottom):
                    (<Rectangle*>&neighbours[scene.neighbour_count, 0])[0] = other
                    scene.neighbour_count += 1
            estimate_background(&scene)
            contrast = measure_contrast(&scene)
            scene.threshold = max(<int>(FOREGROUND_FRACTION * contrast), MIN_DEVIATION)
            result = <Appearance*>&appearances[index, 0]
            measure_foreground(&scene, result)
            result.sharpness /= contrast + 1e-9
            result.contrast = contrast / (
                max(scene.background[0], scene.background[1], scene.background[2]) + 16
            )
            sample_template(&scene, channel_gains, <Sample*>&templates[index, 0, 0])
