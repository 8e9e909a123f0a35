#include "codec/encoding.h"

#include "base/error.h"
#include "base/text.h"

#define NO WB_NO_CODE
#define ROW(id, ...) [id] = {id, __VA_ARGS__}
#define DENSE(id, name, kind, bytes, hk, ggml, p64, safetensors, dtype) \
    ROW(id, name, WB_KIND_##kind, 1, bytes, hk, ggml, p64, safetensors, dtype)
#define BLOCK(id, name, elements, bytes, hk, ggml, p64) \
    ROW(id, name, WB_KIND_BLOCK, elements, bytes, hk, ggml, p64, NULL, NULL)
#define PACKED(id, name, hk, p64) ROW(id, name, WB_KIND_PACKED, 0, 0, hk, NO, p64, NULL, NULL)
#define OPAQUE(id, name, elements, bytes, hk, safetensors) \
    ROW(id, name, WB_KIND_OPAQUE, elements, bytes, hk, NO, NO, safetensors, NULL)

/* P64 borrows ggml's codes. Its makers also use 40 for fp8_e4m3; the blob's size tells which. */
/* clang-format off */
const wb_encoding wb_encodings[WB_ENCODING_COUNT] = {
    /*                                              bytes  HK  ggml P64 */
    DENSE(WB_F32,          "f32",          FLOAT,   4, 0x00,  0,  0, "F32",  "float32"),
    DENSE(WB_F16,          "f16",          FLOAT,   2, 0x01,  1,  1, "F16",  "float16"),
    DENSE(WB_BF16,         "bf16",         FLOAT,   2, 0x02, 30, 30, "BF16", "bfloat16"),
    DENSE(WB_FP8_E4M3,     "fp8_e4m3",     FLOAT,   1, 0x03, 43, 40, "F8_E4M3", "float8_e4m3fn"),
    DENSE(WB_FP8_E5M2,     "fp8_e5m2",     FLOAT,   1, 0x04, NO, NO, "F8_E5M2", "float8_e5m2"),
    DENSE(WB_F64,          "f64",          FLOAT,   8, 0x0E, 28, 28, "F64",  "float64"),
    DENSE(WB_FP8_E4M3FNUZ, "fp8_e4m3fnuz", FLOAT,   1,   NO, NO, NO, "F8_E4M3FNUZ", "float8_e4m3fnuz"),
    DENSE(WB_FP8_E5M2FNUZ, "fp8_e5m2fnuz", FLOAT,   1,   NO, NO, NO, "F8_E5M2FNUZ", "float8_e5m2fnuz"),
    DENSE(WB_FP8_E8M0,     "fp8_e8m0",     FLOAT,   1,   NO, NO, NO, "F8_E8M0", "float8_e8m0fnu"),
    DENSE(WB_INT8,         "int8",         INTEGER, 1, 0x05, 24, 24, "I8",   "int8"),
    DENSE(WB_INT16,        "int16",        INTEGER, 2, 0x0A, 25, 25, "I16",  "int16"),
    DENSE(WB_INT32,        "int32",        INTEGER, 4, 0x06, 26, 26, "I32",  "int32"),
    DENSE(WB_INT64,        "int64",        INTEGER, 8, 0x07, 27, 27, "I64",  "int64"),
    DENSE(WB_UINT8,        "uint8",        INTEGER, 1, 0x08, NO, NO, "U8",   "uint8"),
    DENSE(WB_UINT16,       "uint16",       INTEGER, 2, 0x0B, NO, NO, "U16",  "uint16"),
    DENSE(WB_UINT32,       "uint32",       INTEGER, 4, 0x0C, NO, NO, "U32",  "uint32"),
    DENSE(WB_UINT64,       "uint64",       INTEGER, 8, 0x0D, NO, NO, "U64",  "uint64"),
    DENSE(WB_BOOL,         "bool",         INTEGER, 1, 0x09, NO, NO, "BOOL", "bool"),
    DENSE(WB_COMPLEX64,    "complex64",    COMPLEX, 8,   NO, NO, NO, "C64",  "complex64"),

    /*                      elements bytes  HK  ggml P64 */
    BLOCK(WB_Q4_0,     "q4_0",      32,  18, 0x15,  2,   2),
    BLOCK(WB_Q4_1,     "q4_1",      32,  20, 0x17,  3,   3),
    BLOCK(WB_Q5_0,     "q5_0",      32,  22, 0x18,  6,   6),
    BLOCK(WB_Q5_1,     "q5_1",      32,  24, 0x19,  7,   7),
    BLOCK(WB_Q8_0,     "q8_0",      32,  34, 0x16,  8,   8),
    BLOCK(WB_Q8_1,     "q8_1",      32,  36, 0x1A,  9,   9),
    BLOCK(WB_Q2_K,     "q2_k",     256,  84, 0x40, 10,  10),
    BLOCK(WB_Q3_K,     "q3_k",     256, 110, 0x41, 11,  11),
    BLOCK(WB_Q4_K,     "q4_k",     256, 144, 0x42, 12,  12),
    BLOCK(WB_Q5_K,     "q5_k",     256, 176, 0x43, 13,  13),
    BLOCK(WB_Q6_K,     "q6_k",     256, 210, 0x44, 14,  14),
    BLOCK(WB_Q8_K,     "q8_k",     256, 292, 0x45, 15,  15),
    BLOCK(WB_Q4_K_SOA, "q4_k_soa", 256, 160,   NO, NO, 112),
    BLOCK(WB_IQ1_S,    "iq1_s",    256,  50, 0x50, 19,  19),
    BLOCK(WB_IQ1_M,    "iq1_m",    256,  56, 0x51, 29,  29),
    BLOCK(WB_IQ2_XXS,  "iq2_xxs",  256,  66, 0x52, 16,  16),
    BLOCK(WB_IQ2_XS,   "iq2_xs",   256,  74, 0x53, 17,  17),
    BLOCK(WB_IQ2_S,    "iq2_s",    256,  82, 0x57, 22,  22),
    BLOCK(WB_IQ3_XXS,  "iq3_xxs",  256,  98, 0x54, 18,  18),
    BLOCK(WB_IQ3_S,    "iq3_s",    256, 110, 0x58, 21,  21),
    BLOCK(WB_IQ4_NL,   "iq4_nl",    32,  18, 0x55, 20,  20),
    BLOCK(WB_IQ4_XS,   "iq4_xs",   256, 136, 0x56, 23,  23),
    BLOCK(WB_TQ1_0,    "tq1_0",    256,  54, 0x60, 34,  34),
    BLOCK(WB_TQ2_0,    "tq2_0",    256,  66, 0x61, 35,  35),
    BLOCK(WB_MXFP4,    "mxfp4",     32,  17, 0x62, 39,  39),
    BLOCK(WB_NVFP4,    "nvfp4",     64,  36, 0x63, 40,  40),
    BLOCK(WB_Q1_0,     "q1_0",     128,  18,   NO, 41,  41),
    BLOCK(WB_Q2_0,     "q2_0",      64,  18,   NO, 42,  42),

    /* Where an HK code repeats, the entry's scale stream or sparsity type selects the row. */
    PACKED(WB_TERNARY,    "ternary",      NO, 1158),
    PACKED(WB_DQ4,        "dq4",        0x10, NO),
    PACKED(WB_DQ8,        "dq8",        0x11, NO),
    PACKED(WB_DQT,        "dqt",        0x14, NO),
    PACKED(WB_IQ4_NL_HK,  "iq4_nl_hk",  0x55, NO),
    PACKED(WB_MXFP4_HK,   "mxfp4_hk",   0x62, NO),
    PACKED(WB_NVFP4_HK,   "nvfp4_hk",   0x63, NO),
    PACKED(WB_BITMASK,    "bitmask",    0x00, NO),
    PACKED(WB_SPARSE_F16, "sparse_f16", 0x20, NO),
    PACKED(WB_SPARSE_2_4, "sparse_2_4", 0x22, NO),
    PACKED(WB_BSR,        "bsr",        0x00, NO),
    PACKED(WB_NULL_REF,   "null_ref",   0x30, NO),

    OPAQUE(WB_DQ6,            "dq6",            0, 0, 0x12, NULL),
    OPAQUE(WB_DQ12,           "dq12",           0, 0, 0x13, NULL),
    OPAQUE(WB_SPARSE_DQ8,     "sparse_dq8",     0, 0, 0x21, NULL),
    OPAQUE(WB_SPARSE_DQ4_2_4, "sparse_dq4_2_4", 0, 0, 0x23, NULL),
    OPAQUE(WB_LORA_REF,       "lora_ref",       0, 0, 0x32, NULL),
    OPAQUE(WB_DELTA_REF,      "delta_ref",      0, 0, 0x33, NULL),
    OPAQUE(WB_EXTERNAL_REF,   "external_ref",   0, 0, 0x34, NULL),
    OPAQUE(WB_FP4_E2M1,       "fp4_e2m1",       2, 1,   NO, "F4"),
    OPAQUE(WB_FP6_E2M3,       "fp6_e2m3",       4, 3,   NO, "F6_E2M3"),
    OPAQUE(WB_FP6_E3M2,       "fp6_e3m2",       4, 3,   NO, "F6_E3M2"),
    OPAQUE(WB_UNKNOWN,        "unknown",        0, 0,   NO, NULL),
};
/* clang-format on */

#define EACH_ENCODING(row) \
    for (const wb_encoding *row = wb_encodings; row < wb_encodings + WB_ENCODING_COUNT; row++)

const wb_encoding *wb_encoding_at(size_t index) {
    return index < WB_ENCODING_COUNT ? &wb_encodings[index] : NULL;
}

wb_status wb_encoding_find(const char *name, const wb_encoding **out, wb_error *err) {
    wb_str wanted = wb_cstr(name);
    EACH_ENCODING(row) {
        if (wb_str_is_caseless(wanted, row->name) ||
            (row->dtype && wb_str_is_caseless(wanted, row->dtype))) {
            *out = row;
            return WB_OK;
        }
    }
    return wb_fail(err, WB_ERR_ARGUMENT,
                   "unknown encoding '%.*s': the usual ones are f32, f16, bf16, q8_0, q6_k, q5_k, "
                   "q4_k, q4_0 and iq4_xs; a mix such as q4_k_m applies only to a whole model",
                   WB_SHOW(wanted));
}

const wb_encoding *wb_encoding_from_hk(int code) {
    EACH_ENCODING(row) {
        if (row->hk == code)
            return row;
    }
    return NULL;
}

const wb_encoding *wb_encoding_from_ggml(int64_t code) {
    EACH_ENCODING(row) {
        if (row->ggml == code)
            return row;
    }
    return NULL;
}

const wb_encoding *wb_encoding_from_p64(int code) {
    EACH_ENCODING(row) {
        if (row->p64 == code)
            return row;
    }
    return NULL;
}

const wb_encoding *wb_encoding_from_safetensors(wb_str name) {
    EACH_ENCODING(row) {
        if (row->safetensors && wb_str_is(name, row->safetensors))
            return row;
    }
    return NULL;
}
