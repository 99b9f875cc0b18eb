/* Turning the hue, and sampling through a matrix, in floats. `numpy_kernel.py` defines the arithmetic.
 *
 * The loops are plain, and written so that the compiler makes vectors of them. Each function is compiled twice.
 */

#define STRETCH 64
#define BORDER 2 /* pixels that the caller adds around a picture */

INLINE float least(float a, float b) { return a < b ? a : b; }
INLINE float most(float a, float b) { return a > b ? a : b; }

INLINE void turn_hue_of_row(uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue, int width,
                            float shift, int in_steps) {
    for (int x = 0; x < width; x++) {
        float r = red[x], g = green[x], b = blue[x], high = most(r, most(g, b));
        float chroma = high - least(r, least(g, b));
        float scaled = high == r ? g - b : high == g ? b - r + 2 * chroma : r - g + 4 * chroma;
        scaled += scaled < 0 ? 6 * chroma : 0;
        float sixths = scaled / most(chroma, 1) + shift, turned[3];
        if (in_steps) {
            sixths = (float)(((int)(scaled * 42.5f / most(chroma, 1)) + (int)shift) & 255) * (6.0f / 255);
            chroma = (float)(int)(chroma * 255 / most(high, 1)) * high * (1.0f / 255);
        }
        sixths -= sixths >= 6 ? 6 : 0;
        for (int c = 0; c < 3; c++) {
            float place = sixths + (float)(5 - 2 * c);
            place -= place >= 6 ? 6 : 0;
            turned[c] = high - chroma * most(least(least(place, 4 - place), 1), 0) + (in_steps ? 0.5f : 0.25f);
        }
        red[x] = (uint8_t)(int)turned[0], green[x] = (uint8_t)(int)turned[1], blue[x] = (uint8_t)(int)turned[2];
    }
}

typedef struct {
    float matrix[9], reach; /* how far outside the picture a point may lie */
    int taps;               /* 1, 2 or 4 along each axis */
} Projecting;

/* Where a stretch of a row lies in the picture. */
typedef struct {
    int is_inside[STRETCH], offsets[STRETCH];
    float across[4][STRETCH], down[4][STRETCH];
} Places;

INLINE void weigh_taps(float d, int taps, float weights[4][STRETCH], int i) {
    if (taps == 2) weights[0][i] = 1 - d, weights[1][i] = d;
    if (taps < 4) return;
    weights[0][i] = d * (d * (2 - d) - 1), weights[1][i] = 1 + d * d * (d - 2);
    weights[2][i] = d * (1 + d * (1 - d)), weights[3][i] = d * d * (d - 1);
}

INLINE void locate(Places *restrict places, Plane in, Projecting job, int taps, int y, int first) {
    const float *m = job.matrix, row = (float)y + 0.5f, back = taps > 1 ? 0.5f : 0;
    float width = (float)(in.width - 2 * BORDER), height = (float)(in.height - 2 * BORDER);
    for (int i = 0; i < STRETCH; i++) {
        float column = (float)(first + i) + 0.5f, depth = m[6] * column + (m[7] * row + m[8]);
        float u = (m[0] * column + (m[1] * row + m[2])) / depth, v = (m[3] * column + (m[4] * row + m[5])) / depth;
        int is_inside = (u >= -job.reach) & (u < width + job.reach) & (v >= -job.reach) & (v < height + job.reach);
        u = (is_inside ? u : 0) + (BORDER - back), v = (is_inside ? v : 0) + (BORDER - back);
        int left = MIN((int)u, in.width - 1 - taps / 2), top = MIN((int)v, in.height - 1 - taps / 2);
        places->is_inside[i] = is_inside;
        places->offsets[i] = (top - taps / 4) * (int)in.stride + left - taps / 4;
        weigh_taps(u - (float)left, taps, places->across, i);
        weigh_taps(v - (float)top, taps, places->down, i);
    }
}

INLINE void project_stretch(const Places *places, Plane in, uint8_t *target, int count, int taps, int fill, float bias) {
    uint32_t words[4][STRETCH];
    uint8_t done[STRETCH];
    for (int i = 0; i < STRETCH; i++)
        for (int r = 0; r < taps; r++) {
            const uint8_t *at = in.bytes + places->offsets[i] + r * in.stride;
            words[r][i] = at[0] | (taps > 1 ? at[1] << 8 : 0) | (taps > 2 ? at[2] << 16 | (uint32_t)at[3] << 24 : 0);
        }
    for (int i = 0; i < STRETCH; i++) {
        float sum = bias;
        for (int r = 0; r < taps && taps > 1; r++) {
            float line = places->across[0][i] * (float)(int)(words[r][i] & 255);
            for (int k = 1; k < taps; k++) line += places->across[k][i] * (float)(int)(words[r][i] >> 8 * k & 255);
            sum += places->down[r][i] * line;
        }
        int value = taps > 1 ? (int)least(most(sum, 0), 255) : (int)words[0][i];
        done[i] = (uint8_t)(places->is_inside[i] ? value : fill);
    }
    memcpy(target, done, count);
}

INLINE void project_with(const Py_buffer *in, const Py_buffer *out, const uint8_t *fills, Projecting job, int taps) {
    Places places;
    Plane target = plane_of(out, 0);
    for (int y = 0; y < target.height; y++)
        for (int x = 0; x < target.width; x += STRETCH) {
            locate(&places, plane_of(in, 0), job, taps, y, x);
            for (Py_ssize_t i = 0; i < in->shape[0]; i++) {
                Plane source = {(uint8_t *)in->buf + i * in->strides[0], in->strides[1]};
                uint8_t *row = row_of(target, y) + i * out->strides[0];
                project_stretch(&places, source, row + x, MIN(STRETCH, target.width - x), taps, fills[i], job.reach + 0.01f);
            }
        }
}

#define FOR_EACH_PROCESSOR(attributes, name)                                                                           \
    attributes static void turn_hue_##name(Plane planes[3], float shift, int in_steps) {                               \
        for (int y = 0; y < planes[0].height; y++) {                                                                   \
            uint8_t *red = row_of(planes[0], y), *green = row_of(planes[1], y), *blue = row_of(planes[2], y);          \
            if (in_steps) turn_hue_of_row(red, green, blue, planes[0].width, shift, 1);                                \
            else turn_hue_of_row(red, green, blue, planes[0].width, shift, 0);                                         \
        }                                                                                                              \
    }                                                                                                                  \
    attributes static void project_##name(const Py_buffer *in, const Py_buffer *out, const uint8_t *fills,             \
                                          Projecting job) {                                                            \
        if (job.taps == 1) project_with(in, out, fills, job, 1);                                                       \
        else if (job.taps == 2) project_with(in, out, fills, job, 2);                                                  \
        else project_with(in, out, fills, job, 4);                                                                     \
    }

FOR_EACH_PROCESSOR(, portably)
#ifdef WITH_AVX2
FOR_EACH_PROCESSOR(AVX2, with_avx2)
#endif
