#include "compute/copying.h"

#include "base/bytes.h"

static inline void copy_items(char *to, size_t to_stride, const char *from, size_t from_stride,
                              size_t count, size_t width) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, width);
}

/* Constant widths turn the copies into plain moves. */
void wb_copy_strided(char *to, size_t to_stride, const char *from, size_t from_stride, size_t count,
                     size_t width) {
    if (width == 1)
        copy_items(to, to_stride, from, from_stride, count, 1);
    else if (width == 2)
        copy_items(to, to_stride, from, from_stride, count, 2);
    else if (width == 4)
        copy_items(to, to_stride, from, from_stride, count, 4);
    else
        copy_items(to, to_stride, from, from_stride, count, width);
}

/* Every processor that we run on has vectors of 16 bytes, and one instruction for each half of an
 * interleaving. */
enum { VECTOR = 16 };
typedef uint32_t fours __attribute__((vector_size(VECTOR)));
typedef uint16_t twos __attribute__((vector_size(VECTOR)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (fours) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) \
    (fours) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

static inline void interleave(fours a, fours b, size_t width, fours out[2]) {
    if (width == 4) {
        out[0] = SHUFFLE(fours, a, b, 0, 4, 1, 5);
        out[1] = SHUFFLE(fours, a, b, 2, 6, 3, 7);
    } else {
        out[0] = SHUFFLE(twos, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        out[1] = SHUFFLE(twos, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    }
}

/* Each round moves one bit of an item's row number into its column number. */
static inline __attribute__((always_inline)) void
transpose_square(char *to, size_t to_stride, const char *from, size_t from_stride, size_t width) {
    size_t side = VECTOR / width;
    fours lines[VECTOR / 2], mixed[VECTOR / 2];
    for (size_t i = 0; i < side; i++)
        memcpy(&lines[i], from + i * from_stride, VECTOR);
    for (size_t round = 1; round < side; round *= 2) {
        for (size_t i = 0; i < side / 2; i++)
            interleave(lines[i], lines[i + side / 2], width, &mixed[2 * i]);
        for (size_t i = 0; i < side; i++)
            lines[i] = mixed[i];
    }
    for (size_t i = 0; i < side; i++)
        memcpy(to + i * to_stride, &lines[i], VECTOR);
}

void wb_copy_transposed(char *to, size_t to_stride, const char *from, size_t rows, size_t columns,
                        size_t width) {
    size_t from_stride = rows * width, side = width == 4 || width == 2 ? VECTOR / width : SIZE_MAX;
    size_t square_rows = rows - rows % side, square_columns = columns - columns % side;
    for (size_t i = 0; i < square_rows; i += side) {
        for (size_t j = 0; j < square_columns; j += side) {
            char *corner = to + i * to_stride + j * width;
            if (width == 4)
                transpose_square(corner, to_stride, from + j * from_stride + i * 4, from_stride, 4);
            else
                transpose_square(corner, to_stride, from + j * from_stride + i * 2, from_stride, 2);
        }
    }
    for (size_t i = 0; i < rows; i++) {
        size_t done = i < square_rows ? square_columns : 0;
        wb_copy_strided(to + i * to_stride + done * width, width,
                        from + done * from_stride + i * width, from_stride, columns - done, width);
    }
}
