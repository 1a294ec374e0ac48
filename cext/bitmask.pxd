# Masks of one bit per pixel. Each row ends with a zero word, and the mask has a zero row above and below, so every
# loop runs flat over the words with no bounds test.

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy


cdef inline void pack_row(const uint8_t* flags, uint64_t* words, Py_ssize_t word_count) noexcept nogil:
    """Pack 64 bytes of 0 or 1 into each word, lowest bit first."""
    cdef Py_ssize_t word, part
    cdef uint64_t eight, bits
    for word in range(word_count):
        bits = 0
        for part in range(8):
            memcpy(&eight, flags + word * 64 + part * 8, 8)
            # The product gathers the low bit of each byte in its top byte.
            bits |= ((eight * 0x0102040810204080ULL) >> 56) << (part * 8)
        words[word] = bits


cdef inline void dilate(
    uint64_t* mask, uint64_t* scratch, const uint64_t* valid, Py_ssize_t stride, Py_ssize_t count, uint64_t invert
) noexcept nogil:
    """Dilate by 3x3 in place, then flip the bits set in `invert`. Erosion is dilation of the complement."""
    cdef Py_ssize_t i
    for i in range(count):
        scratch[i] = mask[i] | mask[i] << 1 | mask[i] >> 1 | mask[i - 1] >> 63 | mask[i + 1] << 63
    for i in range(count):
        mask[i] = ((scratch[i - stride] | scratch[i] | scratch[i + stride]) ^ invert) & valid[i]
