#include "arch/file_types.h"

#include "base/bytes.h"

/* clang-format off */
/* A K-quant alone has no number of its own, and llama-quantize gives it its medium mix's. */
static const struct { wb_encoding_id encoding; wb_file_type type; } types[] = {
    {WB_F32, WB_FILE_F32},           {WB_F16, WB_FILE_F16},
    {WB_Q4_0, WB_FILE_Q4_0},         {WB_Q4_1, WB_FILE_Q4_1},
    {WB_Q8_0, WB_FILE_Q8_0},         {WB_Q5_0, WB_FILE_Q5_0},
    {WB_Q5_1, WB_FILE_Q5_1},         {WB_Q2_K, WB_FILE_Q2_K},
    {WB_Q3_K, WB_FILE_Q3_K_M},       {WB_Q4_K, WB_FILE_Q4_K_M},
    {WB_Q5_K, WB_FILE_Q5_K_M},       {WB_Q6_K, WB_FILE_Q6_K},
    {WB_IQ2_XXS, WB_FILE_IQ2_XXS},   {WB_IQ2_XS, WB_FILE_IQ2_XS},
    {WB_IQ3_XXS, WB_FILE_IQ3_XXS},   {WB_IQ1_S, WB_FILE_IQ1_S},
    {WB_IQ4_NL, WB_FILE_IQ4_NL},     {WB_IQ3_S, WB_FILE_IQ3_S},
    {WB_IQ2_S, WB_FILE_IQ2_S},       {WB_IQ4_XS, WB_FILE_IQ4_XS},
    {WB_IQ1_M, WB_FILE_IQ1_M},       {WB_BF16, WB_FILE_BF16},
    {WB_TQ1_0, WB_FILE_TQ1_0},       {WB_TQ2_0, WB_FILE_TQ2_0},
    {WB_MXFP4, WB_FILE_MXFP4_MOE},   {WB_NVFP4, WB_FILE_NVFP4},
    {WB_Q1_0, WB_FILE_Q1_0},         {WB_Q2_0, WB_FILE_Q2_0},
    {WB_FP8_E4M3, WB_FILE_FP8_E4M3},
};
/* clang-format on */

bool wb_file_type_of(wb_encoding_id encoding, wb_file_type *out) {
    for (size_t i = 0; i < WB_COUNT(types); i++) {
        if (types[i].encoding == encoding) {
            *out = types[i].type;
            return true;
        }
    }
    return false;
}
