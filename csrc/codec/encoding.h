/* The one table of encodings: name, block geometry and each container's code. */
#ifndef WB_CODEC_ENCODING_H
#define WB_CODEC_ENCODING_H

#include "weightbox.h"

/* Indexes the table and each tier's kernels. The numbers are never stored. */
/* clang-format off */
typedef enum wb_encoding_id {
    WB_F32, WB_F16, WB_BF16, WB_FP8_E4M3, WB_FP8_E5M2, WB_F64,
    WB_FP8_E4M3FNUZ, WB_FP8_E5M2FNUZ, WB_FP8_E8M0,
    WB_INT8, WB_INT16, WB_INT32, WB_INT64, WB_UINT8, WB_UINT16, WB_UINT32, WB_UINT64, WB_BOOL,
    WB_COMPLEX64,
    WB_Q4_0, WB_Q4_1, WB_Q5_0, WB_Q5_1, WB_Q8_0, WB_Q8_1,
    WB_Q2_K, WB_Q3_K, WB_Q4_K, WB_Q5_K, WB_Q6_K, WB_Q8_K, WB_Q4_K_SOA,
    WB_IQ1_S, WB_IQ1_M, WB_IQ2_XXS, WB_IQ2_XS, WB_IQ2_S, WB_IQ3_XXS, WB_IQ3_S, WB_IQ4_NL, WB_IQ4_XS,
    WB_TQ1_0, WB_TQ2_0, WB_MXFP4, WB_NVFP4, WB_Q1_0, WB_Q2_0,
    WB_TERNARY, WB_DQ4, WB_DQ8, WB_DQT, WB_IQ4_NL_HK, WB_MXFP4_HK, WB_NVFP4_HK,
    WB_BITMASK, WB_SPARSE_F16, WB_SPARSE_2_4, WB_BSR, WB_NULL_REF,
    WB_DQ6, WB_DQ12, WB_SPARSE_DQ8, WB_SPARSE_DQ4_2_4, WB_LORA_REF, WB_DELTA_REF, WB_EXTERNAL_REF,
    WB_FP4_E2M1, WB_FP6_E2M3, WB_FP6_E3M2, WB_UNKNOWN,
    WB_ENCODING_COUNT
} wb_encoding_id;
/* clang-format on */

typedef enum wb_kind {
    WB_KIND_FLOAT,   /* one real number an element */
    WB_KIND_INTEGER, /* one integer or bool an element */
    WB_KIND_COMPLEX,
    WB_KIND_BLOCK,  /* self-contained blocks of a fixed size, along each row */
    WB_KIND_PACKED, /* a layout of the whole tensor: see model/packed.h */
    WB_KIND_OPAQUE  /* no published layout: listed and copied, never decoded */
} wb_kind;

enum { WB_NO_CODE = -1 };

struct wb_encoding {
    wb_encoding_id id;
    const char *name;
    wb_kind kind;
    uint32_t block_elements, block_bytes; /* 0 without a fixed geometry */
    int hk, ggml, p64;                    /* each container's code, or WB_NO_CODE */
    const char *safetensors, *dtype;      /* safetensors' and NumPy's names, or NULL */
};

extern const wb_encoding wb_encodings[WB_ENCODING_COUNT];

#define WB_ENCODING(id) (&wb_encodings[id])

/* The first row with that code, or NULL. */
const wb_encoding *wb_encoding_from_hk(int code);
const wb_encoding *wb_encoding_from_ggml(int64_t code);
const wb_encoding *wb_encoding_from_p64(int code);
const wb_encoding *wb_encoding_from_safetensors(wb_str name);

static inline bool wb_encoding_is_dense(const wb_encoding *encoding) {
    return encoding->dtype != NULL;
}

/* Whether ggml gained it after llama.cpp's build 9222. Forks had used these codes for layouts of
 * their own, so only a tensor's size shows that a file means ggml's. */
static inline bool wb_encoding_is_new_in_ggml(const wb_encoding *encoding) {
    return encoding->id == WB_Q2_0 || encoding->id == WB_FP8_E4M3;
}

/* Whether its values are real weights, which may be stored in another encoding. */
static inline bool wb_encoding_holds_weights(const wb_encoding *encoding) {
    return encoding->kind == WB_KIND_FLOAT || encoding->kind == WB_KIND_BLOCK ||
           encoding->kind == WB_KIND_PACKED;
}

#endif
