/* llama.cpp's numbers for what a file mostly holds, which it keeps in general.file_type. */
#ifndef WB_ARCH_FILE_TYPES_H
#define WB_ARCH_FILE_TYPES_H

#include "codec/encoding.h"

#define WB_FILE_TYPE_KEY "general.file_type"

/* clang-format off */
typedef enum wb_file_type {
    WB_FILE_F32 = 0,        WB_FILE_F16 = 1,        WB_FILE_Q4_0 = 2,       WB_FILE_Q4_1 = 3,
    WB_FILE_Q8_0 = 7,       WB_FILE_Q5_0 = 8,       WB_FILE_Q5_1 = 9,       WB_FILE_Q2_K = 10,
    WB_FILE_Q3_K_S = 11,    WB_FILE_Q3_K_M = 12,    WB_FILE_Q3_K_L = 13,    WB_FILE_Q4_K_S = 14,
    WB_FILE_Q4_K_M = 15,    WB_FILE_Q5_K_S = 16,    WB_FILE_Q5_K_M = 17,    WB_FILE_Q6_K = 18,
    WB_FILE_IQ2_XXS = 19,   WB_FILE_IQ2_XS = 20,    WB_FILE_Q2_K_S = 21,    WB_FILE_IQ3_XS = 22,
    WB_FILE_IQ3_XXS = 23,   WB_FILE_IQ1_S = 24,     WB_FILE_IQ4_NL = 25,    WB_FILE_IQ3_S = 26,
    WB_FILE_IQ3_M = 27,     WB_FILE_IQ2_S = 28,     WB_FILE_IQ2_M = 29,     WB_FILE_IQ4_XS = 30,
    WB_FILE_IQ1_M = 31,     WB_FILE_BF16 = 32,      WB_FILE_TQ1_0 = 36,     WB_FILE_TQ2_0 = 37,
    WB_FILE_MXFP4_MOE = 38, WB_FILE_NVFP4 = 39,     WB_FILE_Q1_0 = 40,      WB_FILE_Q2_0 = 41,
    WB_FILE_FP8_E4M3 = 42,
} wb_file_type;
/* clang-format on */

/* The type of a file in this one encoding; false if llama.cpp has none. */
bool wb_file_type_of(wb_encoding_id encoding, wb_file_type *out);

#endif
