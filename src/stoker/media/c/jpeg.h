/* A rectangle of a baseline JPEG, whose header `jpeg_layout.py` has read.
 *
 * The picture is a grid of units, each with one to four blocks of luma and one of each chroma. Units below the
 * rectangle are not read. Those above and beside it are passed over, whole restart intervals without a look.
 *
 * Most damage shows only in that the coded data ends too soon or too late. `checks_all` reads every unit to see that.
 */

#include "blocks.h"
#include "huffman.h"

typedef struct {
    Table steps, dc, ac;
} Tables;

typedef struct {
    int height, width, down, across, restart_interval, channels, checks_all;
    Tables tables[3];
    int reduction, top, left; /* of the rectangle, which is counted in reduced pixels */
} Jpeg;

typedef struct {
    const Codes *dc, *ac;
    int16_t steps[64];
    int side;    /* of a decoded block */
    Plane plane; /* the units that are wanted */
} Channel;

typedef struct {
    int first, stop, count; /* the units that are wanted, and how many there are */
    int origin, length;     /* the luma samples of those that lie in the picture */
} Units;

typedef struct {
    Stream stream;
    Channel channels[3];
    Units rows, columns;
    Upsampling upsampling;
    uint8_t places[256];
    Codes codes[3][2];
} Decoder;

INLINE int divided_up(int length, int by) { return (length + by - 1) / by; }

/* Upsampled chroma needs one pixel more on each side. */
static Units find_units(int start, int length, int available, int unit, int upsampling) {
    int first = MAX(start - (upsampling - 1), 0) / unit,
        stop = divided_up(MIN(start + length + upsampling - 1, available), unit);
    return (Units){first, stop, divided_up(available, unit), first * unit, MIN(stop * unit, available) - first * unit};
}

AVX2 static int read_tables(Decoder *decoder, const Jpeg *jpeg) {
    find_places(decoder->places);
    for (int c = 0; c < jpeg->channels; c++) {
        const Tables *tables = &jpeg->tables[c];
        Channel *channel = &decoder->channels[c];
        if (tables->steps.size != 64) return 0;
        for (int k = 0; k < 64; k++) channel->steps[decoder->places[k]] = (uint8_t)tables->steps.bytes[k];
        if (c && tables->dc.bytes == tables[-1].dc.bytes && tables->ac.bytes == tables[-1].ac.bytes) {
            channel->dc = channel[-1].dc, channel->ac = channel[-1].ac;
            continue;
        }
        Codes *codes = decoder->codes[c];
        channel->dc = &codes[0], channel->ac = &codes[1];
        if (!make_codes(&codes[0], tables->dc, 1) || !make_codes(&codes[1], tables->ac, 0)) return 0;
    }
    return 1;
}

AVX2 INLINE int read_unit(Decoder *decoder, int lumas, int count, int16_t dc[3], int16_t (*blocks)[BLOCK_ROOM]) {
    Stream *stream = &decoder->stream;
    prepare_unit(stream);
    size_t position = stream->position;
    for (int i = 0; i < count; i++) {
        int c = MAX(i - lumas + 1, 0);
        const Channel *channel = &decoder->channels[c];
        if (!read_block(stream->bytes, &position, channel->dc, channel->ac, &dc[c], blocks ? blocks[i] : NULL,
                        decoder->places))
            return 0;
    }
    stream->position = position;
    return !has_run_out(stream);
}

/* `row` and `column` count from the first unit that is wanted. */
AVX2 INLINE int write_unit(const Decoder *decoder, const Jpeg *jpeg, int16_t (*block)[BLOCK_ROOM], int row,
                           int column) {
    int fits = 1;
    for (int c = 0; c < jpeg->channels; c++) {
        const Channel *channel = &decoder->channels[c];
        int down = c ? 1 : jpeg->down, across = c ? 1 : jpeg->across, side = channel->side;
        for (int y = row * down; y < (row + 1) * down; y++)
            for (int x = column * across; x < (column + 1) * across; x++)
                fits &= invert(side, *block++, channel->steps, row_of(channel->plane, y * side) + x * side,
                               channel->plane.stride);
    }
    return fits;
}

/* The number of the first wanted unit from `unit` on, if there is one. */
static int next_wanted(Units rows, Units columns, int unit) {
    int row = unit / columns.count, column = unit % columns.count;
    if (row >= rows.first && column < columns.stop) return row * columns.count + MAX(column, columns.first);
    return MAX(row + 1, rows.first) * columns.count + columns.first;
}

AVX2 static int read_units(Decoder *decoder, const Jpeg *jpeg) {
    Units rows = decoder->rows, columns = decoder->columns;
    int lumas = jpeg->down * jpeg->across, count = lumas + jpeg->channels - 1;
    int last_wanted = (rows.stop - 1) * columns.count + columns.stop - 1;
    int end = jpeg->checks_all ? rows.count * columns.count : last_wanted + 1;
    int interval = jpeg->restart_interval ? jpeg->restart_interval : end;
    int16_t blocks[6][BLOCK_ROOM] __attribute__((aligned(32))) = {{0}};
    for (int first = 0; first < end; first += interval) {
        if (first && next_marker(&decoder->stream) != FIRST_RESTART + (first / interval - 1) % 8) return 0;
        int16_t dc[3] = {0};
        for (int unit = first, stop = MIN(first + interval, end); unit < stop;) {
            int wanted = unit > last_wanted ? stop : MIN(next_wanted(rows, columns, unit), stop);
            if (wanted == stop && !jpeg->checks_all) break;
            for (; unit < wanted; unit++)
                if (!read_unit(decoder, lumas, count, dc, NULL)) return 0;
            int row = unit / columns.count;
            for (int column = unit % columns.count; column < columns.stop && unit < stop; column++, unit++) {
                if (!read_unit(decoder, lumas, count, dc, blocks)) return 0;
                if (!write_unit(decoder, jpeg, blocks, row - rows.first, column - columns.first)) return 0;
            }
        }
        if (jpeg->checks_all && !is_used_up(&decoder->stream)) return 0;
    }
    return !jpeg->checks_all || next_marker(&decoder->stream) == END_OF_IMAGE;
}

/* `scratch` has four rows. */
AVX2 static void write_rgb(const Decoder *decoder, const Jpeg *jpeg, const Plane out[3], uint8_t *scratch) {
    ptrdiff_t length = decoder->channels[0].plane.stride;
    int top = jpeg->top - decoder->rows.origin, left = jpeg->left - decoder->columns.origin;
    for (int y = 0; y < out[0].height; y++) {
        const uint8_t *in[3] = {row_of(decoder->channels[0].plane, top + y) + left};
        uint8_t *const rgb[3] = {row_of(out[0], y), row_of(out[1], y), row_of(out[2], y)};
        if (jpeg->channels == 1) {
            for (int c = 0; c < 3; c++) memcpy(rgb[c], in[0], out[0].width);
            continue;
        }
        for (int c = 1; c < 3; c++)
            in[c] = upsample(decoder->channels[c].plane, decoder->upsampling, top + y, (int16_t *)scratch,
                             scratch + (c + 1) * length) +
                    left;
        convert_row(in, rgb, out[0].width);
    }
}

static int is_decodable(const Jpeg *jpeg, Plane out) {
    int by = jpeg->reduction, most = jpeg->channels == 3 ? 2 : 1;
    if (MIN(jpeg->height, jpeg->width) < 1 || MAX(jpeg->height, jpeg->width) > UINT16_MAX) return 0;
    if (MIN(jpeg->down, jpeg->across) < 1 || MAX(jpeg->down, jpeg->across) > most) return 0;
    if ((by != 1 && by != 2 && by != 4 && by != 8) || jpeg->restart_interval < 0 || jpeg->restart_interval > UINT16_MAX)
        return 0;
    return MIN(jpeg->top, jpeg->left) >= 0 && jpeg->top <= divided_up(jpeg->height, by) - out.height &&
           jpeg->left <= divided_up(jpeg->width, by) - out.width;
}

enum { OUT_OF_MEMORY = -1, DAMAGED, INTACT };

AVX2 static int decode_rectangle(const Jpeg *jpeg, const uint8_t *data, size_t size, const Plane out[3]) {
    int side = 8 / jpeg->reduction, height = divided_up(jpeg->height, jpeg->reduction),
        width = divided_up(jpeg->width, jpeg->reduction);
    int keeps_chroma =
        side < 8 && jpeg->down == 2 && jpeg->across == 2; /* reduced half as much, it needs no upsampling */
    Upsampling by = {keeps_chroma ? 1 : jpeg->down, keeps_chroma ? 1 : jpeg->across, 0};
    by.is_smooth = side > 1 && (by.across == 1 || width > 4);
    Units rows = find_units(jpeg->top, out[0].height, height, side * jpeg->down, by.down);
    Units columns = find_units(jpeg->left, out[0].width, width, side * jpeg->across, by.across);

    size_t lines = (size_t)(rows.stop - rows.first) * side * jpeg->down;
    size_t strides[2] = {(size_t)divided_up(columns.length, 32) * 32 + ROW_SLACK,
                         (size_t)divided_up(columns.length, 32) * 32 / by.across + ROW_SLACK};
    Decoder *decoder =
        malloc(sizeof(Decoder) + (4 + lines) * strides[0] + (jpeg->channels - 1) * (lines / by.down) * strides[1]);
    if (!decoder) return OUT_OF_MEMORY;
    decoder->stream = (Stream){.next = data, .end = data + size};
    decoder->rows = rows, decoder->columns = columns, decoder->upsampling = by;
    uint8_t *scratch = (uint8_t *)(decoder + 1), *next = scratch + 4 * strides[0];
    for (int c = 0; c < jpeg->channels; c++) {
        int down = c ? by.down : 1, across = c ? by.across : 1;
        decoder->channels[c].side = c && keeps_chroma ? 2 * side : side;
        decoder->channels[c].plane =
            (Plane){next, strides[c > 0], divided_up(rows.length, down), divided_up(columns.length, across)};
        next += lines / down * strides[c > 0];
    }
    int is_intact = read_tables(decoder, jpeg) && read_units(decoder, jpeg);
    if (is_intact) write_rgb(decoder, jpeg, out, scratch);
    free(decoder);
    return is_intact ? INTACT : DAMAGED;
}
