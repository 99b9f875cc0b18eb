/* What is done row by row: copying, mirroring, mixing three channels, looking up bytes, and taking rows of a table. */

#define MIX_BITS 13

/* Channel c becomes `offsets[c]` plus the three channels times `factors[c]`, all with MIX_BITS binary places. */
typedef struct {
    short factors[3][3];
    int offsets[3];
} Mixing;

/* Rows of 16-bit numbers into rows of 64-bit ones. */
typedef struct {
    const uint16_t *table;
    const int64_t *rows;
    int64_t *out;
    size_t available, count, width;
} Taking;

static void mix_portably(uint8_t *one, uint8_t *two, uint8_t *three, int width, Mixing mixing) {
    for (int x = 0; x < width; x++) {
        uint8_t mixed[3];
        for (int c = 0; c < 3; c++) {
            const short *by = mixing.factors[c];
            mixed[c] = to_byte((by[0] * one[x] + by[1] * two[x] + by[2] * three[x] + mixing.offsets[c]) >> MIX_BITS);
        }
        one[x] = mixed[0], two[x] = mixed[1], three[x] = mixed[2];
    }
}

static void look_up_portably(uint8_t *row, int width, const uint8_t *table) {
    for (int x = 0; x < width; x++) row[x] = table[row[x]];
}

static void copy_portably(Plane in, Plane out, int mirrored) {
    for (int y = 0; y < out.height; y++) {
        const uint8_t *source = row_of(in, y);
        uint8_t *target = row_of(out, y);
        if (!mirrored) memmove(target, source, out.width);
        else
            for (int x = 0; x < out.width; x++) target[x] = source[out.width - 1 - x];
    }
}

/* Returns whether every row was in the table. */
static int take_portably(Taking job) {
    for (size_t i = 0; i < job.count; i++, job.out += job.width) {
        size_t row = (size_t)job.rows[i];
        if (row >= job.available) return 0;
        for (size_t x = 0; x < job.width; x++) job.out[x] = job.table[row * job.width + x];
    }
    return 1;
}

#ifdef WITH_AVX2
AVX2 static void mix_with_avx2(uint8_t *one, uint8_t *two, uint8_t *three, int width, Mixing mixing) {
    uint8_t *const rows[3] = {one, two, three};
    const __m256i zero = _mm256_setzero_si256();
    int x = 0;
    for (; x + 16 <= width; x += 16) {
        __m256i in[3];
        for (int c = 0; c < 3; c++) in[c] = widened(rows[c] + x);
        __m256i pairs[2] = {_mm256_unpacklo_epi16(in[0], in[1]), _mm256_unpackhi_epi16(in[0], in[1])};
        __m256i thirds[2] = {_mm256_unpacklo_epi16(in[2], zero), _mm256_unpackhi_epi16(in[2], zero)};
        for (int c = 0; c < 3; c++) {
            const short *by = mixing.factors[c];
            __m256i sums[2];
            for (int j = 0; j < 2; j++) {
                __m256i sum = _mm256_add_epi32(_mm256_madd_epi16(pairs[j], factors(by[0], by[1])),
                                               _mm256_madd_epi16(thirds[j], factors(by[2], 0)));
                sums[j] = _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(mixing.offsets[c])), MIX_BITS);
            }
            __m256i words = _mm256_packs_epi32(sums[0], sums[1]);
            __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
            _mm_storeu_si128((__m128i *)(rows[c] + x), bytes);
        }
    }
    mix_portably(one + x, two + x, three + x, width - x, mixing);
}

/* A shuffle looks in 16 entries, and each higher bit then picks one of two. */
AVX2 static void look_up_with_avx2(uint8_t *row, int width, const uint8_t *table) {
    int x = 0;
    for (; x + 32 <= width; x += 32) {
        __m256i bytes = LOAD(row + x), low = _mm256_and_si256(bytes, _mm256_set1_epi8(15)), found[16];
        for (int j = 0; j < 16; j++)
            found[j] = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((__m128i *)table + j)), low);
        for (int half = 8; half; half /= 2, bytes = _mm256_add_epi8(bytes, bytes))
            for (int j = 0; j < half; j++) found[j] = _mm256_blendv_epi8(found[j], found[j + half], bytes);
        STORE(row + x, found[0]);
    }
    look_up_portably(row + x, width - x, table);
}

AVX2 static void copy_with_avx2(Plane in, Plane out, int mirrored) {
    if (out.width < 32) return copy_portably(in, out, mirrored);
    const __m256i reversed =
        _mm256_broadcastsi128_si256(_mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    for (int y = 0, last = out.width - 32; y < out.height; y++) {
        const uint8_t *source = row_of(in, y);
        uint8_t *target = row_of(out, y);
        for (int next = 0; next < out.width; next += 32) {
            int x = MIN(next, last);
            if (mirrored)
                STORE(target + x,
                      _mm256_permute4x64_epi64(_mm256_shuffle_epi8(LOAD(source + last - x), reversed), 0x4E));
            else STORE(target + x, LOAD(source + x));
        }
    }
}

AVX2 static int take_with_avx2(Taking job) {
    if (job.width < 4) return take_portably(job);
    for (size_t i = 0; i < job.count; i++, job.out += job.width) {
        size_t row = (size_t)job.rows[i], later = (size_t)job.rows[MIN(i + 16, job.count - 1)];
        if (MAX(row, later) >= job.available) return 0;
        __builtin_prefetch(job.table + later * job.width);
        for (size_t next = 0; next < job.width; next += 4) {
            size_t x = MIN(next, job.width - 4);
            STORE(job.out + x,
                  _mm256_cvtepu16_epi64(_mm_loadl_epi64((const __m128i *)(job.table + row * job.width + x))));
        }
    }
    return 1;
}
#endif

/* Rows without gaps are one long row, which leaves one remainder for the slow loop and not one in each. */
static Plane joined(Plane plane) {
    if (plane.stride == plane.width && (int64_t)plane.width * plane.height <= LONGEST)
        plane.width *= plane.height, plane.height = 1;
    return plane;
}

static void look_up_plane(Plane plane, const uint8_t *table) {
    plane = joined(plane);
    for (int y = 0; y < plane.height; y++) FASTEST(look_up)(row_of(plane, y), plane.width, table);
}

/* The planes are alike in their size and stride. */
static void mix_planes(Plane one, Plane two, Plane three, Mixing mixing) {
    one = joined(one);
    for (int y = 0; y < one.height; y++)
        FASTEST(mix)(row_of(one, y), row_of(two, y), row_of(three, y), one.width, mixing);
}
