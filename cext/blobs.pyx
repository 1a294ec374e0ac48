# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Frame difference, threshold, opening, closing and connected components, in one call that allocates nothing."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t

from bitmask cimport dilate, pack_row
from compiler cimport hot, trailing_zeros

cdef enum:
    UNIT_GAIN = 128

cdef struct Run:  # the root run of a component holds its bounding box and area
    int32_t start, stop, parent, left, top, right, bottom, area

cdef extern from *:
    ctypedef uint8_t* unaliased_bytes "uint8_t* __restrict__"


cdef inline uint8_t get_difference(uint8_t level, uint8_t reference, uint16_t gain) noexcept nogil:
    cdef uint8_t expected = min(<uint16_t>(<uint16_t>(reference * gain + UNIT_GAIN // 2) // UNIT_GAIN), <uint16_t>255)
    return max(level, expected) - min(level, expected)


cdef hot flag_unchanged(
    const uint8_t* image, const uint8_t* reference, const uint8_t* background, const uint16_t* gains,
    Py_ssize_t width, uint8_t threshold, unaliased_bytes differences, unaliased_bytes flags,
) noexcept nogil:
    """Flag the pixels of one RGB row whose channels are each within `threshold` of the reference or the background."""
    cdef Py_ssize_t i
    for i in range(3 * width):
        differences[i] = min(
            get_difference(image[i], reference[i], gains[i]), get_difference(image[i], background[i], gains[i])
        )
    for i in range(width):
        flags[i] = max(differences[3 * i], differences[3 * i + 1], differences[3 * i + 2]) <= threshold


cdef hot open_and_close(
    uint64_t* mask, uint64_t* scratch, const uint64_t* valid, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """Replace the complement of a mask by the mask's opening and closing."""
    dilate(mask, scratch, valid, stride, count, ~0ULL)
    dilate(mask, scratch, valid, stride, count, 0)
    dilate(mask, scratch, valid, stride, count, ~0ULL)
    dilate(mask, scratch, valid, stride, count, ~0ULL)


cdef inline int32_t find_root(Run* runs, int32_t run) noexcept nogil:
    while runs[run].parent != run:
        runs[run].parent = runs[runs[run].parent].parent
        run = runs[run].parent
    return run


cdef inline void merge_components(Run* runs, int32_t first, int32_t second) noexcept nogil:
    cdef Run* root = runs + min(first, second)
    cdef Run* child = runs + max(first, second)
    if first != second:
        child.parent = root.parent
        root.left, root.right = min(root.left, child.left), max(root.right, child.right)
        root.bottom, root.area = max(root.bottom, child.bottom), root.area + child.area


cdef int32_t label_runs(const uint64_t* mask, Py_ssize_t stride, Py_ssize_t height, Run* runs) noexcept nogil:
    """List the runs of the mask, join them 8-connected with union-find, and return their count."""
    cdef int32_t count = 0, above = 0, row_start, start = -1, x, y, word, other
    cdef uint64_t bits, edges, carry
    for y in range(height):
        row_start, carry = count, 0
        for word in range(stride):
            bits = mask[y * stride + word]
            edges, carry = bits ^ (bits << 1 | carry), bits >> 63
            while edges:
                x = word * 64 + trailing_zeros(edges)
                edges &= edges - 1
                if start < 0:
                    start = x
                    continue
                runs[count] = Run(start, x, count, start, y, x, y + 1, x - start)
                while above < row_start and runs[above].stop < start:
                    above += 1
                other = above
                while other < row_start and runs[other].start <= x:
                    merge_components(runs, find_root(runs, other), find_root(runs, count))
                    other += 1
                count, start = count + 1, -1
        above = row_start
    return count


cdef class Finder:
    cdef uint64_t[:, :, ::1] bits  # the mask, scratch, and which bits are pixels
    cdef uint8_t[::1] flags, differences, runs
    cdef uint16_t[::1] gains

    def __init__(self, int height, int width):
        word_count = (width + 63) // 64
        bits = np.zeros((3, height + 2, word_count + 1), np.uint64)
        bits[2, 1:-1] = np.packbits(np.arange(64 * (word_count + 1)) < width, bitorder="little").view(np.uint64)
        self.bits, self.flags = bits, np.zeros(word_count * 64, np.uint8)
        self.differences, self.gains = np.empty(3 * width, np.uint8), np.empty(3 * width, np.uint16)
        self.runs = np.empty(height * (width // 2 + 1) * sizeof(Run), np.uint8)

    def find_blobs(
        self, const uint8_t[:, :, ::1] image, const uint8_t[:, :, ::1] reference,
        const uint8_t[:, :, ::1] background, gains, int threshold, int min_area,
    ):
        cdef Py_ssize_t i, run_count, height = image.shape[0], width = image.shape[1], stride = self.bits.shape[2]
        cdef Run* runs = <Run*>&self.runs[0]
        cdef uint64_t* mask = &self.bits[0, 1, 0]
        cdef uint16_t red, green, blue
        red, green, blue = [round(gain * UNIT_GAIN) for gain in gains]
        with nogil:
            for i in range(width):
                self.gains[3 * i], self.gains[3 * i + 1], self.gains[3 * i + 2] = red, green, blue
            for i in range(height):
                flag_unchanged(
                    &image[i, 0, 0], &reference[i, 0, 0], &background[i, 0, 0], &self.gains[0], width, threshold,
                    &self.differences[0], &self.flags[0],
                )
                pack_row(&self.flags[0], mask + i * stride, stride - 1)
            open_and_close(mask, &self.bits[1, 1, 0], &self.bits[2, 1, 0], stride, stride * height)
            run_count = label_runs(mask, stride, height, runs)
        return [
            (runs[i].left, runs[i].top, runs[i].right - runs[i].left, runs[i].bottom - runs[i].top)
            for i in range(run_count) if runs[i].parent == i and runs[i].area >= min_area
        ]
