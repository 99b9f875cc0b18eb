/* Separable resampling with a triangle or a cubic filter, in integers. `numpy_kernel.py` defines the arithmetic.
 *
 * Rows are blended first, into 16-bit values with 7 binary places, and then columns. Only a few blended rows exist at
 * a time, so they never leave the CPU's cache.
 */

#define PIXEL ((int64_t)1 << 32) /* positions have 32 binary places */
#define WEIGHT_BITS 14
#define SPARE_BITS 7
#define ROWS_SHIFT (WEIGHT_BITS - SPARE_BITS)
#define COLUMNS_SHIFT (WEIGHT_BITS + SPARE_BITS)

typedef struct {
    long long first, step;
    int length, cubic;
} Grid;

/* Output i is the sum of `weights[i * taps + k]` times input `low + starts[i] + k`. The weights come in pairs. */
typedef struct {
    int available, length, taps;
    int low, high;        /* the inputs that are used at all */
    int *starts, *counts; /* weights past `counts[i]` are zero */
    int16_t *weights;
} Filter;

static int lies_within(Grid grid, int available) {
    int64_t end = (available + (int64_t)1) * PIXEL;
    if (available < 1 || available > LONGEST || grid.length < 1 || grid.length > LONGEST) return 0;
    if (grid.first < -PIXEL || grid.first > end || grid.step < -LONGEST * PIXEL || grid.step > LONGEST * PIXEL)
        return 0;
    int64_t room = grid.step < 0 ? grid.first + PIXEL : end - grid.first;
    return grid.step == 0 || grid.length - 1 <= room / llabs(grid.step);
}

/* The inputs whose centres are nearer to `centre` than `reach`, or with no reach the one that holds it. */
static void find_inputs(int64_t centre, int64_t reach, int available, int *low, int *high) {
    int64_t first = reach ? (centre - reach + PIXEL / 2) >> 32 : centre >> 32;
    int64_t last = reach ? (centre + reach - PIXEL / 2 - 1) >> 32 : first;
    *low = (int)MIN(MAX(first, 0), available - 1);
    *high = (int)MIN(MAX(last, 0), available - 1) + 1;
}

static double weight_at(int64_t offset, int64_t reach, int cubic) {
    double nearness = (double)(reach - llabs(offset)), t = 2 - nearness * (2.0 / (double)reach);
    return !cubic ? nearness : t < 1 ? (1.5 * t - 2.5) * t * t + 1 : ((2.5 - 0.5 * t) * t - 4) * t + 2;
}

/* Rounding the running sum makes the weights add up to exactly one. */
static void weigh(int64_t centre, int64_t reach, int cubic, int low, int count, int16_t *weights) {
    int64_t offset = low * PIXEL + PIXEL / 2 - centre;
    double total = 0, sum = 0;
    for (int k = 0; k < count && count > 1; k++) total += weight_at(offset + k * PIXEL, reach, cubic);
    double scale = count > 1 ? (2 << WEIGHT_BITS) / total : 0;
    int given = 0;
    for (int k = 0; k < count - 1; k++) {
        sum += weight_at(offset + k * PIXEL, reach, cubic);
        int due = ((int)(sum * scale) + 1) >> 1;
        weights[k] = (int16_t)(due - given);
        given = due;
    }
    weights[count - 1] = (int16_t)((1 << WEIGHT_BITS) - given);
}

/* With `paired`, every start is even, so that two neighbouring inputs can travel as one 32-bit value.
 * The caller frees `starts` and `weights`. */
static int make_filter(Filter *filter, Grid grid, int available, int nearest, int paired) {
    int64_t reach = nearest ? 0 : MAX(llabs(grid.step), PIXEL) << grid.cubic;
    int64_t last = grid.first + grid.step * (grid.length - 1);
    int low, high, most = 0;
    *filter = (Filter){.available = available, .length = grid.length};
    find_inputs(MIN(grid.first, last), reach, available, &filter->low, &high);
    find_inputs(MAX(grid.first, last), reach, available, &low, &filter->high);
    if (!(filter->starts = calloc(grid.length, 2 * sizeof(int)))) return 0;
    filter->counts = filter->starts + grid.length;
    for (int i = 0; i < grid.length; i++) {
        find_inputs(grid.first + grid.step * i, reach, available, &low, &high);
        filter->starts[i] = (low - filter->low) & ~paired;
        filter->counts[i] = high - filter->low - filter->starts[i];
        most = MAX(most, filter->counts[i]);
    }
    filter->taps = most + most % 2;
    if (!(filter->weights = calloc(grid.length, filter->taps * sizeof(int16_t)))) return 0;
    for (int i = 0; i < grid.length; i++) {
        find_inputs(grid.first + grid.step * i, reach, available, &low, &high);
        int16_t *weights = filter->weights + (size_t)i * filter->taps + (low - filter->low - filter->starts[i]);
        weigh(grid.first + grid.step * i, reach, grid.cubic, low, high - low, weights);
    }
    return 1;
}

/* The length of a blended row, with room for whole vectors and for weights of zero past its end. */
static size_t line_length(const Filter *columns) {
    return ((size_t)columns->high - columns->low + columns->taps + 31) / 32 * 32;
}

#define SCRATCH_LINES 16 /* the length of `scratch` */

static void resample_portably(Plane in, Plane out, const Filter *rows, const Filter *columns, int16_t *scratch) {
    int width = columns->high - columns->low;
    int32_t *sums = (int32_t *)(scratch + line_length(columns));
    for (int y = 0; y < out.height; y++) {
        for (int x = 0; x < width; x++) sums[x] = 1 << (ROWS_SHIFT - 1);
        for (int k = 0; k < rows->counts[y]; k++) {
            const uint8_t *source = row_of(in, rows->low + rows->starts[y] + k) + columns->low;
            int16_t weight = rows->weights[(size_t)y * rows->taps + k];
            for (int x = 0; x < width; x++) sums[x] += weight * source[x];
        }
        for (int x = 0; x < width; x++) scratch[x] = (int16_t)MIN(sums[x] >> ROWS_SHIFT, INT16_MAX);
        uint8_t *target = row_of(out, y);
        for (int x = 0, taps = columns->taps; x < out.width; x++) {
            const int16_t *weights = columns->weights + (size_t)x * taps, *line = scratch + columns->starts[x];
            int32_t sum = 1 << (COLUMNS_SHIFT - 1);
            for (int k = 0; k < taps; k += 2) sum += weights[k] * line[k] + weights[k + 1] * line[k + 1];
            target[x] = to_byte(sum >> COLUMNS_SHIFT);
        }
    }
}

#ifdef WITH_AVX2
AVX2 INLINE __m256i pair_at(const int16_t *weights) {
    int32_t pair;
    memcpy(&pair, weights, sizeof pair);
    return _mm256_set1_epi32(pair);
}

/* Blend `count` rows of at least 32 bytes. The last vector overlaps the one before it. */
AVX2 INLINE void blend_rows(const uint8_t *top, ptrdiff_t stride, int width, const int16_t *weights, int count,
                            int16_t *line) {
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (ROWS_SHIFT - 1));
    for (int next = 0; next < width; next += 32) {
        int x = MIN(next, width - 32);
        __m256i sums[4] = {half, half, half, half};
        for (int k = 0; k < count; k += 2) {
            __m256i one = LOAD(top + k * stride + x), other = LOAD(top + MIN(k + 1, count - 1) * stride + x);
            __m256i both[2] = {_mm256_unpacklo_epi8(one, other), _mm256_unpackhi_epi8(one, other)};
            for (int j = 0; j < 4; j++) {
                __m256i wide =
                    j % 2 ? _mm256_unpackhi_epi8(both[j / 2], zero) : _mm256_unpacklo_epi8(both[j / 2], zero);
                sums[j] = _mm256_add_epi32(sums[j], _mm256_madd_epi16(wide, pair_at(weights + k)));
            }
        }
        for (int j = 0; j < 4; j++) sums[j] = _mm256_srai_epi32(sums[j], ROWS_SHIFT);
        __m256i low = _mm256_packs_epi32(sums[0], sums[1]), high = _mm256_packs_epi32(sums[2], sums[3]);
        STORE(line + x, _mm256_permute2x128_si256(low, high, 0x20));
        STORE(line + x + 16, _mm256_permute2x128_si256(low, high, 0x31));
    }
}

/* Turn eight lines so that each vector holds one pair of columns. Columns can then be blended as rows are. */
AVX2 INLINE void turn(const int16_t *lines, size_t length, int width, int16_t *turned) {
    for (size_t x = 0; x < (size_t)width; x += 8) {
        __m256i v[4];
        for (int j = 0; j < 4; j++) {
            const int16_t *upper = lines + j * length + x, *lower = upper + 4 * length;
            /* Not _mm256_loadu2_m128i, which the older GCC of many clusters lacks. */
            v[j] = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)upper)),
                                           _mm_loadu_si128((const __m128i *)lower), 1);
        }
        transpose_halves(v);
        for (int j = 0; j < 4; j++) STORE(turned + 8 * x + 16 * j, v[j]);
    }
}

/* Write eight rows of at least 16 bytes. */
AVX2 INLINE void blend_columns(const int16_t *turned, const Filter *columns, int taps, uint8_t *const targets[8]) {
    const __m256i half = _mm256_set1_epi32(1 << (COLUMNS_SHIFT - 1));
    for (int next = 0; next < columns->length; next += 16) {
        int x = MIN(next, columns->length - 16);
        const int *start = columns->starts + x;
        const int16_t *weights = columns->weights + (size_t)x * taps;
        __m256i fours[4];
        for (int four = 0; four < 4; four++) {
            __m256i sums[4];
            for (int j = 0; j < 4; j++, weights += taps) {
                const int16_t *pairs = turned + 8 * (size_t)*start++;
                __m256i sum = half;
                for (size_t k = 0; k < (size_t)taps; k += 2)
                    sum = _mm256_add_epi32(sum, _mm256_madd_epi16(LOAD(pairs + 8 * k), pair_at(weights + k)));
                sums[j] = _mm256_srai_epi32(sum, COLUMNS_SHIFT);
            }
            __m256i bytes =
                _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]), _mm256_packs_epi32(sums[2], sums[3]));
            fours[four] = transpose_bytes(bytes);
        }
        transpose_halves(fours);
        for (int j = 0; j < 4; j++) {
            _mm_storeu_si128((__m128i *)(targets[j] + x), _mm256_castsi256_si128(fours[j]));
            _mm_storeu_si128((__m128i *)(targets[j + 4] + x), _mm256_extracti128_si256(fours[j], 1));
        }
    }
}

AVX2 static void resample_with_avx2(Plane in, Plane out, const Filter *rows, const Filter *columns, int16_t *scratch) {
    int width = columns->high - columns->low;
    if (width < 32 || out.width < 16) return resample_portably(in, out, rows, columns, scratch);
    size_t length = line_length(columns);
    int16_t *turned = scratch + 8 * length;
    for (int first = 0; first < out.height; first += 8) {
        uint8_t *targets[8];
        for (int j = 0; j < 8; j++) {
            int y = MIN(first + j, out.height - 1), count = rows->counts[y]; /* the last row fills a short group */
            const uint8_t *top = row_of(in, rows->low + rows->starts[y]) + columns->low;
            const int16_t *weights = rows->weights + (size_t)y * rows->taps;
            /* Here and below, constants let the compiler unroll the usual cases. */
            if (count == 2) blend_rows(top, in.stride, width, weights, 2, scratch + j * length);
            else if (count == 3) blend_rows(top, in.stride, width, weights, 3, scratch + j * length);
            else if (count == 4) blend_rows(top, in.stride, width, weights, 4, scratch + j * length);
            else blend_rows(top, in.stride, width, weights, count, scratch + j * length);
            targets[j] = row_of(out, y);
        }
        turn(scratch, length, width, turned);
        if (columns->taps == 2) blend_columns(turned, columns, 2, targets);
        else if (columns->taps == 4) blend_columns(turned, columns, 4, targets);
        else if (columns->taps == 6) blend_columns(turned, columns, 6, targets);
        else if (columns->taps == 8) blend_columns(turned, columns, 8, targets);
        else blend_columns(turned, columns, columns->taps, targets);
    }
}
#endif
