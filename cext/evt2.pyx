# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Decode Prophesee's EVT2 and EVT2.1 words to the output layout of evt3.pyx.

EVT2.1 is an EVT2 word paired with a mask of 32 pixels. Both are passed as 32-bit words.
"""

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from compiler cimport count_bits, trailing_zeros

cdef enum:
    ON = 0x1
    TIME_HIGH = 0x8
    TRIGGER = 0xA
    OTHERS = 0xE


cdef class Evt2:
    """`count_events` returns an upper bound for the output size; `decode` returns the number of events written."""

    cdef readonly int64_t trigger_count, reserved_count, out_of_bounds_count
    cdef uint64_t high_us
    cdef uint32_t width, height
    cdef bint has_time
    cdef Py_ssize_t stride, header_index

    def __cinit__(self, uint16_t width, uint16_t height, bint masked=False, bint mask_first=False):
        self.width, self.height = width, height
        self.stride = 2 if masked else 1
        self.header_index = masked and mask_first

    def count_events(self, const uint32_t[::1] words):
        cdef Py_ssize_t i
        cdef int64_t event_count = 0
        cdef uint32_t header, mask
        if self.stride == 1:
            return words.shape[0]
        with nogil:
            for i in range(words.shape[0] // 2):
                header, mask = words[2 * i + self.header_index], words[2 * i + 1 - self.header_index]
                event_count += count_bits(mask) * (header >> 28 <= ON)
        return event_count

    def decode(self, const uint32_t[::1] words, uint64_t[::1] out):
        cdef Py_ssize_t i, written_count = 0, stride = self.stride, header_index = self.header_index
        cdef uint32_t header, mask, x, y
        with nogil:
            for i in range(words.shape[0] // stride):
                header = words[stride * i + header_index]
                if header >> 28 > ON:
                    self.decode_control_word(header)
                    continue
                mask = self.has_time * (1 if stride == 1 else words[2 * i + 1 - header_index])
                while mask:
                    x, y = ((header >> 11) & 0x7FF) + trailing_zeros(mask), header & 0x7FF
                    mask &= mask - 1
                    if x >= self.width or y >= self.height:
                        self.out_of_bounds_count += 1
                        continue
                    out[2 * written_count] = x | y << 16 | <uint64_t>(header >> 28) << 32
                    out[2 * written_count + 1] = self.high_us + ((header >> 22) & 0x3F)
                    written_count += 1
        return written_count

    cdef inline void decode_control_word(self, uint32_t header) noexcept nogil:
        cdef uint64_t high_us, period_us = 1ULL << 34
        if header >> 28 == TIME_HIGH:
            high_us = (self.high_us & -period_us) | <uint64_t>(header & 0xFFFFFFF) << 6
            self.high_us = high_us + period_us * (high_us + period_us // 2 <= self.high_us)
            self.has_time = True
        elif header >> 28 == TRIGGER:
            self.trigger_count += 1
        elif header >> 28 < OTHERS:
            self.reserved_count += 1
