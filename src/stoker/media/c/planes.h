/* Planes of bytes, taken from Python's arrays, and the choice of instructions. */

/* No PY_SSIZE_T_CLEAN, and so no `#` in argument formats. Python 3.13's headers ignore that macro, and a module built
 * with them would fail at each `#` on Python 3.11. Without the macro, such a format fails in the tests too. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__) && !defined(STOKER_PORTABLE)
#include <immintrin.h>
#define WITH_AVX2
#define AVX2 __attribute__((target("avx2,bmi2")))
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, value) _mm256_storeu_si256((__m256i *)(address), value)
/* A function comes in two versions. The one with AVX2 hands what is too narrow for a vector on to the other. */
#define FASTEST(name) (HAS_AVX2 ? name##_with_avx2 : name##_portably)
#else
#define HAS_AVX2 0
#define FASTEST(name) name##_portably
#endif

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LONGEST (1 << 28) /* side of a plane: positions then fit 64 bits, and indexes an int */

typedef struct {
    uint8_t *bytes;
    ptrdiff_t stride;
    int height, width;
} Plane;

INLINE uint8_t *row_of(Plane plane, int y) { return plane.bytes + y * plane.stride; }

INLINE uint8_t to_byte(int value) { return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value); }

static inline PyObject *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

/* A buffer that is released on every way out of its function. It must start as {0}. */
#define BORROWED __attribute__((cleanup(PyBuffer_Release))) Py_buffer

/* Borrow a uint8 array [..., h, w] whose rows are contiguous. */
static inline int borrow(PyObject *array, Py_buffer *view, int flags) {
    if (PyObject_GetBuffer(array, view, flags) < 0) return 0;
    int last = view->ndim - 1;
    if (last >= 1 && view->itemsize == 1 && view->strides && (!view->format || !strcmp(view->format, "B"))) {
        Py_ssize_t height = view->shape[last - 1], width = view->shape[last];
        if (MIN(height, width) > 0 && MAX(height, width) <= LONGEST && (view->strides[last] == 1 || width == 1))
            return 1;
    }
    refuse("expected a uint8 array [..., h, w] with contiguous rows, and sides of 1 to 2**28");
    return 0;
}

/* Converters for the argument format `O&`. */
static int readable(PyObject *array, void *view) { return borrow(array, view, PyBUF_RECORDS_RO); }
static int writable(PyObject *array, void *view) { return borrow(array, view, PyBUF_RECORDS); }

static inline Py_ssize_t plane_count(const Py_buffer *view) {
    return view->len / view->shape[view->ndim - 2] / view->shape[view->ndim - 1];
}

/* Planes are numbered through all the leading axes. */
static inline Plane plane_of(const Py_buffer *view, Py_ssize_t number) {
    int rows = view->ndim - 2;
    Plane plane = {view->buf, view->strides[rows], (int)view->shape[rows], (int)view->shape[rows + 1]};
    for (int axis = rows - 1; axis >= 0; number /= view->shape[axis--])
        plane.bytes += number % view->shape[axis] * view->strides[axis];
    return plane;
}

#ifdef WITH_AVX2
/* Within each half, turn four rows of four 32-bit values into their columns. */
AVX2 INLINE void transpose_halves(__m256i v[4]) {
    __m256i a = _mm256_unpacklo_epi32(v[0], v[1]), b = _mm256_unpackhi_epi32(v[0], v[1]);
    __m256i c = _mm256_unpacklo_epi32(v[2], v[3]), d = _mm256_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi64(a, c), v[1] = _mm256_unpackhi_epi64(a, c);
    v[2] = _mm256_unpacklo_epi64(b, d), v[3] = _mm256_unpackhi_epi64(b, d);
}

/* The same for four rows of four bytes. */
AVX2 INLINE __m256i transpose_bytes(__m256i bytes) {
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
}

/* Sixteen bytes as 16-bit values. */
AVX2 INLINE __m256i widened(const uint8_t *bytes) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)bytes));
}

/* Two 16-bit factors in each lane, for _mm256_madd_epi16. */
AVX2 INLINE __m256i factors(int first, int second) {
    return _mm256_set1_epi32((int32_t)((uint16_t)first | (uint32_t)(uint16_t)second << 16));
}
#endif
