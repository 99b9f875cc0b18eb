/* The coded data of a baseline JPEG (ITU-T T.81, annex F), block by block.
 *
 * The time goes into waiting for one lookup before the next can start, so a lookup yields two symbols where they fit.
 */

#define LOOKUP_BITS 11
#define DC_LOOKUP_BITS 8
#define PAST_THE_END 64  /* an advance that marks a block as damaged */
#define END_OF_BLOCK 128 /* and one that ends it properly */
#define FIRST_RESTART 0xD0
#define END_OF_IMAGE 0xD9

typedef struct {
    char *bytes;
    Py_ssize_t size;
} Table;

/* One or two symbols. The last one's value is the low bits of what it consumes. A lone symbol is also the first. */
typedef struct {
    uint8_t bits, advance; /* of the stream, and along the block. No bits: the code is too long for a lookup */
    uint8_t first_bits, first_advance;
    int16_t first_value;
    uint16_t mask;
} Symbols;

typedef struct {
    Symbols lookup[1 << LOOKUP_BITS], singles[256];
    uint32_t limits[17]; /* codes up to each length lie below this, as 16 bits */
    int counts[17];      /* and are this many */
} Codes;

INLINE int signed_value(int raw, int mask) { return raw + raw > mask ? raw : raw - mask; }

static Symbols single(int symbol, int length, int is_dc) {
    int run = symbol >> 4, size = symbol & 15;
    int advance = !is_dc && (size || run == 15) ? run + 1 : run ? PAST_THE_END : is_dc ? 0 : END_OF_BLOCK;
    return (Symbols){length + size, advance, length + size, advance, 0, (1 << size) - 1};
}

INLINE Symbols *repeat(Symbols *next, Symbols symbols, int count) {
    for (int i = 0; i < count; i++) next[i] = symbols;
    return next + count;
}

/* Fill the entries that start with `first` and its value, and have `spare` bits left. */
AVX2 static Symbols *pair_up(const Codes *codes, Symbols *next, Symbols first, int raw, int spare) {
    Symbols *end = next + (1 << spare);
    int value = signed_value(raw, first.mask);
    for (int length = 1, i = 0; length <= spare; length++)
        for (; i < codes->counts[length]; i++) {
            Symbols last = codes->singles[i];
            Symbols both = {
                first.bits + last.bits, first.advance + last.advance, first.bits, first.advance, value, last.mask};
            next = repeat(next, both, 1 << (spare - length));
        }
    return repeat(next, first, (int)(end - next));
}

/* `stored` is as in the file: the number of codes of each length from 1 to 16, then their symbols. */
AVX2 static int make_codes(Codes *codes, Table stored, int is_dc) {
    const uint8_t *table = (const uint8_t *)stored.bytes;
    if (stored.size < 16 || stored.size > 16 + 256) return 0;
    codes->limits[0] = codes->counts[0] = 0;
    for (int length = 1, i = 0; length <= 16; length++) {
        codes->counts[length] = codes->counts[length - 1] + table[length - 1];
        codes->limits[length] = codes->limits[length - 1] + (table[length - 1] << (16 - length));
        if (codes->counts[length] > stored.size - 16 || codes->limits[length] > 1 << 16) return 0;
        for (; i < codes->counts[length]; i++) codes->singles[i] = single(table[16 + i], length, is_dc);
    }
    int bits = is_dc ? DC_LOOKUP_BITS : LOOKUP_BITS;
    Symbols *next = codes->lookup;
    for (int length = 1, i = 0; length <= bits; length++)
        for (; i < codes->counts[length]; i++) {
            Symbols first = codes->singles[i];
            if (is_dc || first.advance == END_OF_BLOCK || first.bits >= bits)
                next = repeat(next, first, 1 << (bits - length));
            else
                for (int raw = 0; raw <= first.mask; raw++) next = pair_up(codes, next, first, raw, bits - first.bits);
        }
    repeat(next, (Symbols){0}, (int)(codes->lookup + (1 << bits) - next));
    return 1;
}

static const Symbols *long_code(const Codes *codes, uint64_t ahead) {
    static const Symbols unknown = {16, PAST_THE_END, 16, PAST_THE_END, 0, 0};
    uint32_t code = (uint32_t)(ahead >> 48);
    for (int length = DC_LOOKUP_BITS + 1; length <= 16; length++)
        if (code < codes->limits[length])
            return &codes->singles[codes->counts[length - 1] + ((code - codes->limits[length - 1]) >> (16 - length))];
    return &unknown;
}

#define LONGEST_UNIT (6 * 65 * 4 + 16) /* bytes that six blocks can consume, damaged or not, and look ahead */
#define CHUNK 8192

/* The next few thousand bytes, without the zero that the file has after each 0xFF. */
typedef struct {
    const uint8_t *next, *end;
    int is_at_marker;
    size_t filled, position; /* in bytes, and in bits */
    uint8_t bytes[CHUNK + 32 + LONGEST_UNIT];
} Stream;

/* Past a marker the buffer holds stale bytes. Whoever reads a unit checks `has_run_out` afterwards. */
AVX2 static void top_up(Stream *stream) {
    size_t used = stream->position / 8, filled = stream->filled - used;
    const uint8_t *next = stream->next, *end = stream->end;
    memmove(stream->bytes, stream->bytes + used, filled);
    while (filled < CHUNK && !stream->is_at_marker) {
        if (end - next >= 32) {
            __m256i bytes = LOAD(next);
            uint32_t special = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
            STORE(stream->bytes + filled, bytes);
            if (!special) {
                next += 32, filled += 32;
                continue;
            }
            next += __builtin_ctz(special), filled += __builtin_ctz(special);
        }
        if (end - next < 2) stream->is_at_marker = 1;
        else if (next[0] != 0xFF) stream->bytes[filled++] = *next++;
        else if (next[1] == 0) stream->bytes[filled++] = 0xFF, next += 2;
        else if (next[1] == 0xFF) next++;
        else stream->is_at_marker = 1;
    }
    stream->next = next, stream->filled = filled, stream->position %= 8;
}

AVX2 INLINE void prepare_unit(Stream *stream) {
    if (!stream->is_at_marker && stream->filled - stream->position / 8 < LONGEST_UNIT) top_up(stream);
}

INLINE int has_run_out(const Stream *stream) { return stream->position > 8 * stream->filled; }

/* Whether nothing lies before the next marker but the bits that fill the last byte. */
AVX2 static int is_used_up(Stream *stream) {
    prepare_unit(stream);
    return 8 * stream->filled - stream->position < 8;
}

/* Move past the next marker and return its code, or 0 if there is none. */
static int next_marker(Stream *stream) {
    const uint8_t *next = stream->next, *end = stream->end;
    while (end - next >= 2 && (next = memchr(next, 0xFF, end - next - 1))) {
        next++;
        if (*next == 0 || *next == 0xFF) continue;
        stream->next = next + 1, stream->is_at_marker = 0, stream->filled = stream->position = 0;
        return *next;
    }
    return 0;
}

/* At least 57 bits from `position` on, the first of them highest. */
INLINE uint64_t bits_at(const uint8_t *bytes, size_t position) {
    uint64_t word;
    memcpy(&word, bytes + position / 8, sizeof word);
    return __builtin_bswap64(word) << position % 8;
}

INLINE int last_value(const Symbols *symbols, uint64_t ahead) {
    return signed_value((int)(ahead >> (-symbols->bits & 63)) & symbols->mask, symbols->mask);
}

/* Read one block, and return whether it is intact. `dc` runs on from block to block.
 *
 * With `block`, which must be zeros, coefficient k goes to `block[places[k]]`. Without, it is only passed over.
 */
AVX2 INLINE int read_block(const uint8_t *bytes, size_t *position, const Codes *dc_codes, const Codes *ac_codes,
                           int16_t *dc, int16_t *restrict block, const uint8_t places[256]) {
    size_t at = *position;
    uint64_t ahead = bits_at(bytes, at);
    const Symbols *symbols = &dc_codes->lookup[ahead >> (64 - DC_LOOKUP_BITS)];
    if (__builtin_expect(!symbols->bits, 0)) symbols = long_code(dc_codes, ahead);
    if (symbols->advance) return 0;
    *dc = (int16_t)(*dc + last_value(symbols, ahead));
    if (block) block[0] = *dc;
    size_t k = 0, bits = symbols->bits;
    do {
        /* The lookup uses the bits at hand, so that it need not wait for the load. */
        size_t index = ahead << bits >> (64 - LOOKUP_BITS);
        symbols = &ac_codes->lookup[index];
        ahead = bits_at(bytes, at += bits);
        bits = ac_codes->lookup[index].bits;
        if (__builtin_expect(!bits, 0)) symbols = long_code(ac_codes, ahead), bits = symbols->bits;
        if (block) block[places[k + symbols->first_advance]] = symbols->first_value;
        k += symbols->advance;
        if (block) block[places[k]] = (int16_t)last_value(symbols, ahead);
    } while (k < 63);
    /* If the first of two symbols filled the block, the other was really the start of the next. */
    size_t after_first = k - symbols->advance + symbols->first_advance;
    *position = at + (after_first >= 63 ? symbols->first_bits : bits);
    return (after_first >= 63 ? after_first : k) / PAST_THE_END != 1;
}
