/* From a JPEG's coefficients to RGB. Every rounding is libjpeg's, so the bytes are those of Pillow and OpenCV. */

/* A block is kept as four vectors, each with a pair of rows interleaved, and its columns in the same order of pairs. */
static const uint8_t PLACE_IN_PAIRS[8] = {0, 4, 2, 5, 1, 6, 3, 7}; /* the order is 0 4, 2 6, 1 3, 5 7 */
#define BLOCK_ROOM 80 /* 64 coefficients, then a place for what lies past them */

/* Where each coefficient goes, in the zigzag order of the file. */
static void find_places(uint8_t places[256]) {
    memset(places, 64, 256);
    for (int diagonal = 0, k = 0; diagonal < 15; diagonal++)
        for (int i = MAX(diagonal - 7, 0); i <= MIN(diagonal, 7); i++) {
            int y = diagonal % 2 ? i : diagonal - i, row = PLACE_IN_PAIRS[y], column = PLACE_IN_PAIRS[diagonal - y];
            places[k++] = (uint8_t)(row / 2 * 16 + column * 2 + row % 2);
        }
}

/* The first half of the inverse DCT to 8, 4 and 2 samples. The other half mirrors it, with odd frequencies negated. */
static const int BASES[3][4][8] = {
    {{8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
     {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
     {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
     {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363}},
    {{16384, 0, 15137, -6270, 20995, 7373, -4926, -4176}, {16384, 0, -15137, 6270, 8697, -17799, 11893, -1730}},
    {{32768, 0, 0, 0, 29692, -10426, 6967, -5906}},
};

AVX2 INLINE void transform(const __m256i pairs[4], int side, int shift, __m256i out[8]) {
    int halvings = side == 8 ? 0 : side == 4 ? 1 : 2;
    const __m256i half = _mm256_set1_epi32(1 << (shift + halvings - 1));
    for (int i = side; i < 8; i++) out[i] = _mm256_setzero_si256();
    for (int i = 0; i < side / 2; i++) {
        __m256i negated[4]; /* 32768 fits 16 bits only so */
        for (int j = 0; j < 4; j++)
            negated[j] =
                _mm256_madd_epi16(pairs[j], factors(-BASES[halvings][i][2 * j], -BASES[halvings][i][2 * j + 1]));
        __m256i even = _mm256_sub_epi32(_mm256_sub_epi32(half, negated[0]), negated[1]);
        __m256i odd = _mm256_add_epi32(negated[2], negated[3]);
        out[i] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift + halvings);
        out[side - 1 - i] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift + halvings);
    }
}

#define PICK(a, b, which) _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), which))

AVX2 INLINE int invert_to(int side, const int16_t *block, const int16_t *steps, uint8_t *out, ptrdiff_t stride) {
    __m256i pairs[4], lines[8], packed[4], sizes = _mm256_setzero_si256();
    for (int j = 0; j < 4; j++) pairs[j] = _mm256_mullo_epi16(LOAD(block + 16 * j), LOAD(steps + 16 * j));
    transform(pairs, side, 11, lines);
    for (int j = 0; j < 4; j++) packed[j] = _mm256_packs_epi32(lines[2 * j], lines[2 * j + 1]);
    for (int j = 0; j < 4; j++) sizes = _mm256_or_si256(sizes, _mm256_abs_epi16(packed[j]));
    __m256i upper[2] = {PICK(packed[0], packed[1], 0x88), PICK(packed[0], packed[1], 0xDD)};
    __m256i lower[2] = {PICK(packed[2], packed[3], 0x88), PICK(packed[2], packed[3], 0xDD)};
    for (int j = 0; j < 2; j++) {
        pairs[j] = _mm256_permute2x128_si256(upper[j], lower[j], 0x20);
        pairs[j + 2] = _mm256_permute2x128_si256(upper[j], lower[j], 0x31);
    }
    transform(pairs, side, 18, lines);
    for (int j = 0; j < 2; j++) {
        const __m256i *four = lines + 4 * j;
        __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(four[0], four[1]), _mm256_packs_epi32(four[2], four[3]));
        packed[j] = transpose_bytes(_mm256_xor_si256(bytes, _mm256_set1_epi8(-128)));
    }
    uint64_t rows[8]; /* in the order 0 1 4 5 2 3 6 7 */
    STORE(rows, _mm256_unpacklo_epi32(packed[0], packed[1]));
    STORE(rows + 4, _mm256_unpackhi_epi32(packed[0], packed[1]));
    for (int y = 0; y < side; y++) memcpy(out + y * stride, &rows[y % 2 + (y & 2) * 2 + (y & 4) / 2], side);
    return _mm256_testz_si256(sizes, _mm256_set1_epi16(-(1 << 14)));
}

/* Write a block as a square of 8, 4, 2 or 1 samples, and leave it zeroed.
 *
 * Returns 0 if its values are larger than any picture's. libjpeg then overflows, and gives other bytes.
 */
AVX2 INLINE int invert(int side, int16_t *block, const int16_t *steps, uint8_t *out, ptrdiff_t stride) {
    int mean = (block[0] * steps[0] + 4) >> 3, fits = abs(mean) < 512;
    if (side == 8) fits = invert_to(8, block, steps, out, stride);
    else if (side == 4) fits = invert_to(4, block, steps, out, stride);
    else if (side == 2) fits = invert_to(2, block, steps, out, stride);
    else *out = to_byte(128 + mean);
    for (int j = 0; j < 4; j++) STORE(block + 16 * j, _mm256_setzero_si256());
    return fits;
}

#define ROW_SLACK 64 /* rows are worked on in whole vectors, so their buffers are this much longer */

typedef struct {
    int down, across; /* 1 or 2 */
    int is_smooth;    /* each sample is then three parts the nearest and one part the next, and otherwise repeated */
} Upsampling;

AVX2 INLINE __m256i mostly(__m256i near, __m256i far) {
    return _mm256_add_epi16(_mm256_add_epi16(near, near), _mm256_add_epi16(near, far));
}

/* Row `y` of a chroma plane at luma's resolution. `sums` is scratch. */
AVX2 INLINE const uint8_t *upsample(Plane plane, Upsampling by, int y, int16_t *sums, uint8_t *out) {
    const uint8_t *near = row_of(plane, by.down == 2 ? y / 2 : y), *far = near;
    if (by.down == 2 && by.is_smooth) far = row_of(plane, MIN(MAX(y / 2 + (y % 2 ? 1 : -1), 0), plane.height - 1));
    if (by.across == 1) {
        if (far == near) return near;
        for (int x = 0; x < plane.width; x++) out[x] = (uint8_t)((3 * near[x] + far[x] + 1 + y % 2) >> 2);
        return out;
    }
    for (int x = 0; x < plane.width; x += 16) STORE(sums + 1 + x, mostly(widened(near + x), widened(far + x)));
    sums[0] = sums[1], sums[plane.width + 1] = sums[plane.width];
    const __m256i biases[2] = {_mm256_set1_epi16(by.down == 2 ? 8 : 4), _mm256_set1_epi16(by.down == 2 ? 7 : 8)};
    for (int x = 0; x < plane.width; x += 16) {
        const int16_t *own = sums + 1 + x;
        __m256i left = _mm256_srli_epi16(_mm256_add_epi16(mostly(LOAD(own), LOAD(own - by.is_smooth)), biases[0]), 4);
        __m256i right = _mm256_srli_epi16(_mm256_add_epi16(mostly(LOAD(own), LOAD(own + by.is_smooth)), biases[1]), 4);
        STORE(out + 2 * x, _mm256_or_si256(left, _mm256_slli_epi16(right, 8)));
    }
    return out;
}

/* JFIF's conversion for 32 pixels. A factor that is too large for 16 bits is split into a whole and the rest. */
AVX2 INLINE void convert(const uint8_t *const in[3], int x, __m256i rgb[3]) {
    const __m256i zero = _mm256_setzero_si256(), grey = _mm256_set1_epi16(128), half = _mm256_set1_epi32(1 << 15);
    __m256i words[3][2];
    for (int j = 0; j < 2; j++) {
        __m256i wide[3], greens[2];
        for (int c = 0; c < 3; c++)
            wide[c] = j ? _mm256_unpackhi_epi8(LOAD(in[c] + x), zero) : _mm256_unpacklo_epi8(LOAD(in[c] + x), zero);
        __m256i luma = wide[0], blue = _mm256_sub_epi16(wide[1], grey), red = _mm256_sub_epi16(wide[2], grey);
        for (int k = 0; k < 2; k++) {
            __m256i both = k ? _mm256_unpackhi_epi16(blue, red) : _mm256_unpacklo_epi16(blue, red);
            greens[k] = _mm256_srai_epi32(_mm256_add_epi32(_mm256_madd_epi16(both, factors(-22554, 18734)), half), 16);
        }
        words[0][j] = _mm256_add_epi16(_mm256_add_epi16(luma, red), _mm256_mulhrs_epi16(red, _mm256_set1_epi16(13173)));
        words[1][j] = _mm256_add_epi16(_mm256_sub_epi16(luma, red), _mm256_packs_epi32(greens[0], greens[1]));
        words[2][j] =
            _mm256_add_epi16(_mm256_add_epi16(luma, blue), _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(25297)));
    }
    for (int c = 0; c < 3; c++) rgb[c] = _mm256_packus_epi16(words[c][0], words[c][1]);
}

AVX2 INLINE void convert_row(const uint8_t *const in[3], uint8_t *const out[3], int width) {
    __m256i rgb[3];
    if (width < 32) {
        uint8_t bytes[32];
        convert(in, 0, rgb);
        for (int c = 0; c < 3; c++) STORE(bytes, rgb[c]), memcpy(out[c], bytes, width);
        return;
    }
    for (int next = 0; next < width; next += 32) {
        int x = MIN(next, width - 32);
        convert(in, x, rgb);
        for (int c = 0; c < 3; c++) STORE(out[c] + x, rgb[c]);
    }
}
