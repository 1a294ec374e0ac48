# C compiler attributes and built-ins that the kernels use.

cdef extern from * nogil:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
    #define MOTHTRAP_HOT __attribute__((target_clones("avx2", "default"), flatten))
    #else
    #define MOTHTRAP_HOT
    #endif
    """
    # The return type of a hot loop. On x86 it adds an AVX2 clone, chosen at run time; NEON needs none.
    ctypedef void hot "MOTHTRAP_HOT void"

    int trailing_zeros "__builtin_ctzll"(unsigned long long word)
    int count_bits "__builtin_popcountll"(unsigned long long word)
