# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Matches sparse templates against an image, each within a search radius of its last position."""

from libc.stdint cimport int16_t, int32_t, uint8_t
from libc.stdlib cimport abs

from template_samples cimport SAMPLE_COUNT, Sample

cdef enum:  # in levels, after the gains
    MIN_TOLERANCE = 7
    MAX_TOLERANCE = 18
    BACKGROUND_TOLERANCE = 14
    MAX_SAMPLE_ERROR = 40  # bounds the influence of an occluded sample on the search

cdef struct Image:
    const uint8_t* rgb
    int width, height
    int gains[3]  # 8 fractional bits

cdef struct Match:
    int32_t x, y
    float similarity, foreground_similarity, vacancy


cdef inline int get_level(const Image* image, int x, int y, int channel) noexcept nogil:
    x, y = min(max(x, 0), image.width - 1), min(max(y, 0), image.height - 1)
    return image.rgb[3 * (y * image.width + x) + channel] * image.gains[channel] >> 8


cdef inline int get_difference(const Image* image, int x, int y, const int16_t* colour) noexcept nogil:
    return max(
        abs(get_level(image, x, y, 0) - colour[0]), abs(get_level(image, x, y, 1) - colour[1]),
        abs(get_level(image, x, y, 2) - colour[2]),
    )


cdef bint is_within_half_pixel(const Image* image, int x, int y, const int16_t* colour, int tolerance) noexcept nogil:
    """Compare as Birchfield and Tomasi do, so that a sub-pixel shift is no mismatch."""
    cdef int channel, centre, left, right, above, below
    for channel in range(3):
        centre = get_level(image, x, y, channel)
        left, right = get_level(image, x - 1, y, channel), get_level(image, x + 1, y, channel)
        above, below = get_level(image, x, y - 1, channel), get_level(image, x, y + 1, channel)
        if not (
            (centre + min(centre, left, right, above, below)) // 2 - tolerance
            <= colour[channel]
            <= (centre + max(centre, left, right, above, below)) // 2 + tolerance
        ):
            return False
    return True


cdef Match compare(const Image* image, const Sample* samples, int shift_x, int shift_y) noexcept nogil:
    cdef int i, x, y, tolerance, foreground_count = 0, match_count = 0, foreground_match_count = 0, vacant_count = 0
    cdef bint is_match
    for i in range(SAMPLE_COUNT):
        x, y, tolerance = samples[i].x + shift_x, samples[i].y + shift_y, BACKGROUND_TOLERANCE
        if samples[i].deviation:
            tolerance = min(max(samples[i].deviation // 5, MIN_TOLERANCE), MAX_TOLERANCE)
        is_match = (
            get_difference(image, x, y, samples[i].colour) <= tolerance
            or is_within_half_pixel(image, x, y, samples[i].colour, tolerance)
        )
        match_count += is_match
        if samples[i].deviation:
            foreground_count += 1
            if 5 * get_difference(image, x, y, samples[SAMPLE_COUNT].colour) < 2 * samples[i].deviation:
                vacant_count += 1
            foreground_match_count += is_match
    foreground_count = max(foreground_count, 1)
    return Match(
        shift_x, shift_y, match_count / <float>SAMPLE_COUNT, foreground_match_count / <float>foreground_count,
        vacant_count / <float>foreground_count,
    )


cdef Match search(const Image* image, const Sample* samples, int start_x, int start_y, int radius) noexcept nogil:
    """Compare at the shift with the least truncated absolute error in the blue and green channels."""
    cdef int column, row, x, y, i, error, best_x = 0, best_y = 0, best_error = SAMPLE_COUNT * MAX_SAMPLE_ERROR + 1
    for row in range(2 * radius + 1):
        for column in range(2 * radius + 1):
            # 0, -1, 1, -2, ...: the likeliest shifts come first, so that the others terminate early.
            x, y, error = start_x + (column >> 1 ^ -(column & 1)), start_y + (row >> 1 ^ -(row & 1)), 0
            for i in range(SAMPLE_COUNT):
                error += min(
                    abs(get_level(image, samples[i].x + x, samples[i].y + y, 1 + i % 2) - samples[i].colour[1 + i % 2]),
                    MAX_SAMPLE_ERROR,
                )
                if error >= best_error:
                    break
            else:
                best_error, best_x, best_y = error, x, y
    return compare(image, samples, best_x, best_y)


def match(
    const uint8_t[:, :, ::1] rgb, gains, const int16_t[:, :, ::1] templates, const int32_t[:, ::1] offsets, int radius,
    float min_similarity,
):
    cdef Image image
    cdef Match result, shifted
    cdef const Sample* samples
    cdef Py_ssize_t index
    image.rgb, image.height, image.width = &rgb[0, 0, 0], rgb.shape[0], rgb.shape[1]
    image.gains[:] = [round(256 * gain) for gain in gains]
    results = []
    for index in range(templates.shape[0]):
        with nogil:
            samples = <const Sample*>&templates[index, 0, 0]
            result = compare(&image, samples, offsets[index, 0], offsets[index, 1])
            if radius and result.foreground_similarity < 0.95:
                shifted = search(&image, samples, result.x, result.y, radius)
                if shifted.foreground_similarity >= max(min_similarity, result.foreground_similarity):
                    result = shifted
        results.append((result.x, result.y, result.similarity, result.foreground_similarity, result.vacancy))
    return results
