/* A weight that a checkpoint spreads over several tensors, as one lazy tensor. Every scheme is
 *     value = (level of the code - zero) * scale + bias
 * with a zero, scale and bias for each group of values, and differs only in where these lie.
 * arch/unpack/ reads that from a checkpoint. HK's own packed forms are in model/packed.h. */
#ifndef WB_COMPUTE_DEQUANTIZE_H
#define WB_COMPUTE_DEQUANTIZE_H

#include "model/tensor.h"

/* A stream is little-endian bytes as one string of bits, with code k at bit k * bits. */
typedef enum wb_code_order {
    WB_CODES_AS_VALUES,    /* the tensor's own values, in any encoding, are the levels */
    WB_CODES_ALONG_ROWS,   /* a stream for each row */
    WB_CODES_HIGH_FIRST,   /* the same, of nibbles, but each byte's high one comes first */
    WB_CODES_DOWN_COLUMNS, /* 32-bit words [words, rows]: each column is a row's stream */
    WB_CODES_INTERLEAVED   /* 32-bit words [columns, rows / 8], of rows 0, 2, 4, 6, 1, 3, 5, 7 */
} wb_code_order;

/* A number for each group, row by row; or one for all. Any tensor with values will do. */
typedef struct wb_group_numbers {
    const wb_tensor *tensor; /* NULL leaves that step out */
    bool transposed;         /* it is [groups, rows]; for a single matrix with group_rows of 1 */
} wb_group_numbers;

typedef struct wb_quantized {
    wb_form form;                     /* only its shape counts */
    uint64_t matrices, rows, columns; /* the same elements, as the codes and groups see them */

    const wb_tensor *codes;
    wb_code_order order; /* the last two are for a single matrix */
    unsigned bits;
    const wb_tensor *levels; /* 16 or 256, for codes of 4 or 8 bits; else a code is its own level */
    bool is_e2m1;            /* or the levels are those of a 4-bit float */

    uint64_t group_rows, group_columns; /* the last group of each axis may be smaller */
    const wb_tensor *group_of_column;   /* where a group's columns are not side by side */
    wb_group_numbers zeros, scales, biases;
    float zero; /* added to each of the zeros, if there are any */

    const wb_tensor *factors; /* multiply the scales first: one for each matrix, or one for all */
    bool factors_divide;

    const wb_encoding *model_type; /* what the checkpoint's own library rounds the values to */
    bool is_from_gguf;             /* the scales are a .scale tensor, which llama.cpp applies */
} wb_quantized;

static inline uint64_t wb_groups_down(const wb_quantized *weight) {
    return weight->rows / weight->group_rows + (weight->rows % weight->group_rows != 0);
}

static inline uint64_t wb_groups_across(const wb_quantized *weight) {
    return weight->columns / weight->group_columns + (weight->columns % weight->group_columns != 0);
}

/* The values as `as`: f32, or the type that wb_exact_block_type gives. The parts must have the
 * sizes that the geometry implies, which is checked, though without a useful message. */
WB_CHECKED wb_status wb_dequantize(wb_str name, const wb_quantized *weight, const wb_encoding *as,
                                   wb_tensor **out, wb_error *err);

/* The smallest of ggml's block types that holds the values exactly, or else f32. It reads the zeros
 * and scales where their types do not settle that. */
WB_CHECKED wb_status wb_exact_block_type(const wb_quantized *weight, const wb_encoding **out,
                                         wb_error *err);

/* The weight that a lazy tensor derives from, through any views and updates; or NULL. */
const wb_quantized *wb_quantized_behind(const wb_tensor *tensor);

#endif
