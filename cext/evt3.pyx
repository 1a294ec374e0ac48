# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# distutils: extra_compile_args = -funroll-loops
"""Decode Prophesee's EVT3 words. An event is two 64-bit words: x | y << 16 | polarity << 32, then the timestamp."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from compiler cimport count_bits, hot, trailing_zeros

cdef enum:
    BLOCK = 1024
    ROW = 0x0
    SINGLE = 0x2
    BASE = 0x3
    VECTOR_12 = 0x4
    VECTOR_8 = 0x5
    TIME_LOW = 0x6
    TIME_HIGH = 0x8
    TRIGGER = 0xA

# EVT3 is a state machine, and a switch on the word's type is often mispredicted. So the state is one 64-bit word:
#   bits 0-11 the last word's payload, 16-26 row, 27 the vector's polarity, 32-43 low time, 48-63 the vector's x.
# Each word is copied into all four lanes, and tables give the bits that its type keeps, loads and adds.
cdef uint64_t LANES = 0x0001000100010001, ROW_BITS = 0x7FF0000, LOW_BITS = 0xFFF00000000
cdef uint64_t KEEP[16]
cdef uint64_t LOAD[16]
cdef uint64_t ADD[16]
cdef uint64_t SINGLES[16]
cdef uint8_t EVENT_INFO[65536]  # by word: its number of events, plus 16 if they come from a vector

cdef int entry
for entry in range(16):
    KEEP[entry] = ~<uint64_t>0xFFFF
KEEP[ROW], LOAD[ROW] = KEEP[ROW] & ~ROW_BITS, ROW_BITS
KEEP[TIME_LOW], LOAD[TIME_LOW] = KEEP[TIME_LOW] & ~LOW_BITS, LOW_BITS
KEEP[BASE], LOAD[BASE] = 0x0000FFFFF7FF0000, 0x07FF000008000000
LOAD[SINGLE], SINGLES[SINGLE] = 0xFFF, 1
LOAD[VECTOR_12], ADD[VECTOR_12] = 0xFFF, 12ULL << 48
LOAD[VECTOR_8], ADD[VECTOR_8] = 0xFF, 8ULL << 48
for entry in range(4096):
    EVENT_INFO[SINGLE << 12 | entry] = 1
    EVENT_INFO[VECTOR_12 << 12 | entry] = 16 + count_bits(entry) if entry else 0
    EVENT_INFO[VECTOR_8 << 12 | entry] = 16 + count_bits(entry & 0xFF) if entry & 0xFF else 0


cdef inline bint is_vector(uint16_t word_type) noexcept nogil:
    return word_type >> 1 == VECTOR_12 >> 1


cdef hot count_words(const uint16_t* words, Py_ssize_t size, int64_t* event_count, int64_t* trigger_count,
                     int64_t* reserved_count, int64_t* vectors) noexcept nogil:
    cdef Py_ssize_t start = 0, i
    cdef uint16_t word_type, bits, block_events, block_triggers, block_reserved, block_vectors
    while start < size:  # in blocks, so that the sums fit 16-bit lanes
        block_events = block_triggers = block_reserved = block_vectors = 0
        for i in range(start, min(start + 4096, size)):
            word_type = words[i] >> 12
            bits = words[i] & ((-<uint16_t>(word_type == VECTOR_12) & 0xFFF)
                               | (-<uint16_t>(word_type == VECTOR_8) & 0xFF))
            bits -= (bits >> 1) & 0x555
            bits = (bits & 0x333) + ((bits >> 2) & 0x333)
            block_events += (<uint16_t>(bits * 0x1110) >> 12) + (word_type == SINGLE)
            block_vectors += is_vector(word_type)
            block_triggers += word_type == TRIGGER
            block_reserved += (word_type == 1) | (word_type == 9) | (<uint16_t>(word_type - 0xB) < 3)
        event_count[0] += block_events
        trigger_count[0] += block_triggers
        reserved_count[0] += block_reserved
        vectors[0] += block_vectors
        start += 4096


cdef inline uint16_t is_stop(uint16_t word, uint16_t high_word, uint16_t vector_pair) noexcept nogil:
    return (<uint16_t>((word ^ high_word) - 1) < 0xFFF) | (word >> 13 == vector_pair)


cdef hot find_stop(const uint16_t* words, Py_ssize_t size, uint16_t high_word, bint stops_at_vectors,
                   Py_ssize_t* stop) noexcept nogil:
    """Find the next change of the high time, or the next vector. This keeps both tests out of `scan_words`."""
    cdef Py_ssize_t offset = 0, i
    cdef uint16_t flags, vector_pair = VECTOR_12 >> 1 if stops_at_vectors else 8
    while offset + 32 <= size:
        flags = 0
        for i in range(32):
            flags |= is_stop(words[offset + i], high_word, vector_pair)
        if flags:
            break
        offset += 32
    while offset < size and not is_stop(words[offset], high_word, vector_pair):
        offset += 1
    stop[0] = offset


cdef hot widen_events(const uint64_t* states, Py_ssize_t size, uint64_t high_us, uint64_t last_pixel, uint64_t* out,
               uint64_t* borrows) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t pixel, flags = 0
    for i in range(size):
        pixel = states[i] & 0x7FF07FF
        flags |= last_pixel - pixel
        out[2 * i] = pixel | (states[i] & 0x800) << 21
        out[2 * i + 1] = high_us + ((states[i] >> 32) & 0xFFF)
    borrows[0] = flags & 0x80008000U


@cython.final
cdef class Evt3:
    """`count_events` returns an upper bound for the output size; `decode` returns the number of events written."""

    cdef readonly int64_t trigger_count, reserved_count, out_of_bounds_count
    cdef uint64_t state, high_us, high_word, last_pixel
    cdef bint is_sparse
    cdef uint64_t states[12 * BLOCK + 1]
    cdef uint64_t vectors[BLOCK + 1]
    cdef uint32_t slots[BLOCK + 1]

    def __cinit__(self, uint16_t width, uint16_t height):
        self.last_pixel = (width - 1) | <uint64_t>(height - 1) << 16
        self.state = ROW_BITS | 2047ULL << 48  # out of bounds until the stream sets the address

    def count_events(self, const uint16_t[::1] words):
        cdef int64_t event_count = 0, vectors = 0
        with nogil:
            count_words(&words[0], words.shape[0], &event_count, &self.trigger_count, &self.reserved_count, &vectors)
        self.is_sparse = 200 * vectors < words.shape[0]
        return event_count

    def decode(self, const uint16_t[::1] words, uint64_t[::1] out):
        cdef Py_ssize_t offset = 0, size = words.shape[0], written_count = 0, decoded_count = 0, block_size
        with nogil:
            while offset < size:
                if words[offset] >> 12 == TIME_HIGH:
                    self.set_time_high(words[offset])
                    offset += 1
                elif not self.high_word:
                    offset += 1
                else:
                    if self.is_sparse and not is_vector(words[offset] >> 12):
                        offset += self.scan_words(&words[offset], min(BLOCK, size - offset), &decoded_count, False)
                    else:
                        block_size = 16 if self.is_sparse else BLOCK
                        offset += self.scan_words(&words[offset], min(block_size, size - offset), &decoded_count, True)
                    written_count += self.write_events(decoded_count, &out[0] + 2 * written_count)
        return written_count

    cdef void set_time_high(self, uint64_t word) noexcept nogil:
        if word == self.high_word:
            return
        if word + 2048 <= self.high_word:  # a smaller decrease is a glitch, not a wrap
            self.high_us += 1 << 24
        self.high_us = (self.high_us & ~<uint64_t>0xFFFFFF) | (word & 0xFFF) << 12
        self.high_word = word
        self.state &= ~LOW_BITS

    cdef inline Py_ssize_t scan_words(self, const uint16_t* words, Py_ssize_t size, Py_ssize_t* decoded_count,
                                bint includes_vectors) noexcept nogil:
        """Fill `states` up to the next change of the high time, and return the number of words used.

        Where vectors are rare, stopping at each is faster than handling vectors at every word.
        """
        cdef uint64_t state = self.state, word, word_type, lanes = LANES
        cdef Py_ssize_t i, word_count, event_count = 0, vectors = 0, event_info
        find_stop(words, size, self.high_word, not includes_vectors, &word_count)
        for i in range(word_count):
            word = words[i]
            word_type = word >> 12
            state = (state & KEEP[word_type]) | (word * lanes & LOAD[word_type])
            self.states[event_count] = state
            if includes_vectors:
                state += ADD[word_type]
                self.slots[vectors], event_info = event_count, EVENT_INFO[word]
                event_count += event_info & 15
                vectors += event_info >> 4
            else:
                event_count += SINGLES[word_type]
        self.state = state if state >> 59 == 0 else (state & 0xFFFFFFFFFFFFULL) | 2047ULL << 48
        self.expand_vectors(vectors)
        decoded_count[0] = event_count
        return word_count

    cdef void expand_vectors(self, Py_ssize_t vectors) noexcept nogil:
        """Fill the vectors' slots in rounds, one bit of each at a time, so that no branch depends on a mask."""
        cdef Py_ssize_t i, pending_count
        cdef uint64_t state, x
        cdef uint32_t slot
        for i in range(vectors):
            self.vectors[i] = self.states[self.slots[i]]
        while vectors:
            pending_count = 0
            for i in range(vectors):
                state, slot = self.vectors[i], self.slots[i]
                x = min((state >> 48) + trailing_zeros(state), <uint64_t>2047)
                self.states[slot] = (state & ~<uint64_t>0xFFFF) | x | ((state >> 16) & 0x800)
                state &= state - 1
                self.vectors[pending_count], self.slots[pending_count] = state, slot + 1
                pending_count += (state & 0xFFF) != 0
            vectors = pending_count

    cdef Py_ssize_t write_events(self, Py_ssize_t decoded_count, uint64_t* out) noexcept nogil:
        cdef uint64_t borrows
        cdef Py_ssize_t i, valid_count = 0
        widen_events(self.states, decoded_count, self.high_us, self.last_pixel, out, &borrows)
        if not borrows:
            return decoded_count
        for i in range(decoded_count):
            out[2 * valid_count], out[2 * valid_count + 1] = out[2 * i], out[2 * i + 1]
            valid_count += (self.last_pixel - <uint32_t>out[2 * i]) & 0x80008000U == 0
        self.out_of_bounds_count += decoded_count - valid_count
        return valid_count
