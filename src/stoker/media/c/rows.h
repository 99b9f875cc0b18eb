/* What is done to pixels row by row: copying, mirroring, and mixing three channels. */

#define MIX_BITS 13

/* Channel c becomes `offsets[c]` plus the three channels times `factors[c]`, all with MIX_BITS binary places. */
typedef struct {
    short factors[3][3];
    int offsets[3];
} Mixing;

static void mix_portably(uint8_t *const rows[3], int first, int width, Mixing mixing) {
    uint8_t *one = rows[0], *two = rows[1], *three = rows[2];
    for (int x = first; x < width; x++) {
        uint8_t mixed[3];
        for (int c = 0; c < 3; c++) {
            const short *by = mixing.factors[c];
            mixed[c] = to_byte((by[0] * one[x] + by[1] * two[x] + by[2] * three[x] + mixing.offsets[c]) >> MIX_BITS);
        }
        one[x] = mixed[0], two[x] = mixed[1], three[x] = mixed[2];
    }
}

#ifdef WITH_AVX2
/* Returns how many columns it has done. */
AVX2 static int mix_with_avx2(uint8_t *const rows[3], int width, Mixing mixing) {
    const __m256i zero = _mm256_setzero_si256();
    int x = 0;
    for (; x + 16 <= width; x += 16) {
        __m256i in[3];
        for (int c = 0; c < 3; c++) in[c] = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(rows[c] + x)));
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
    return x;
}

/* For rows of at least 32 bytes. */
AVX2 static void copy_with_avx2(Plane in, Plane out, int mirrored) {
    const __m256i reversed = _mm256_broadcastsi128_si256(_mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
    for (int y = 0, last = out.width - 32; y < out.height; y++) {
        const uint8_t *source = row_of(in, y);
        uint8_t *target = row_of(out, y);
        for (int next = 0; next < out.width; next += 32) {
            int x = MIN(next, last);
            if (mirrored) STORE(target + x, _mm256_permute4x64_epi64(_mm256_shuffle_epi8(LOAD(source + last - x), reversed), 0x4E));
            else STORE(target + x, LOAD(source + x));
        }
    }
}
#endif

static void mix_planes(const Plane planes[3], Mixing mixing) {
    for (int y = 0; y < planes[0].height; y++) {
        uint8_t *const rows[3] = {row_of(planes[0], y), row_of(planes[1], y), row_of(planes[2], y)};
        int done = 0;
#ifdef WITH_AVX2
        if (HAS_AVX2) done = mix_with_avx2(rows, planes[0].width, mixing);
#endif
        mix_portably(rows, done, planes[0].width, mixing);
    }
}

static void copy_plane(Plane in, Plane out, int mirrored) {
#ifdef WITH_AVX2
    if (HAS_AVX2 && out.width >= 32) {
        copy_with_avx2(in, out, mirrored);
        return;
    }
#endif
    for (int y = 0; y < out.height; y++) {
        const uint8_t *source = row_of(in, y);
        uint8_t *target = row_of(out, y);
        if (!mirrored) memmove(target, source, out.width);
        else for (int x = 0; x < out.width; x++) target[x] = source[out.width - 1 - x];
    }
}
