/* What the files of this folder share. A scheme is a row in schemes.c, which names its tensors,
 * and a function that describes their layout as a wb_quantized. */
#ifndef WB_ARCH_UNPACK_SCHEMES_H
#define WB_ARCH_UNPACK_SCHEMES_H

#include "arch/fields.h"
#include "arch/unpack/bundles.h"
#include "compute/dequantize.h"

/* ---- What the config says ------------------------------------------------------------------- */

typedef enum wb_method {
    WB_METHOD_NONE,
    WB_METHOD_FP8,
    WB_METHOD_COMPRESSED_TENSORS,
    WB_METHOD_MODELOPT,
    WB_METHOD_MXFP4,
    WB_METHOD_GPTQ,
    WB_METHOD_AWQ,
    WB_METHOD_BITSANDBYTES,
    WB_METHOD_MLX
} wb_method;

/* The rows and columns that share a scale; 0 stands for the whole axis. */
typedef struct wb_group_shape {
    uint64_t rows, columns;
} wb_group_shape;

typedef struct wb_scheme_settings {
    wb_method method;
    wb_str method_name;
    wb_fields fields; /* the quantization config */
    const wb_encoding *model_type;
    wb_buffer groups;       /* of wb_group_shape: if there are any, a scale must fit one */
    bool zeros_are_one_low; /* GPTQ's first format */
    bool all_have_zeros;
    uint64_t bits; /* of GPTQ's or compressed-tensors' codes, though layers may differ; or 0 */
    uint64_t group_size;    /* likewise, of GPTQ and AWQ */
    bool has_conv1d;        /* the float model stores its layers [in, out], as GPT-2 does */
    wb_fields comfy_layers; /* ComfyUI's header entry for each module */
} wb_scheme_settings;

/* Refuses a method or a variant that is not known. The caller frees `groups`. */
WB_CHECKED wb_status wb_scheme_settings_read(wb_reading *reading, const wb_model *model,
                                             wb_scheme_settings *out);
/* Takes out of a model's config, files and metadata all that says that it is packed. */
WB_CHECKED wb_status wb_scheme_settings_remove(wb_reading *reading, wb_model *model);

/* ---- Describing one weight ------------------------------------------------------------------ */

typedef struct wb_unpacker {
    const wb_bundle *bundle;
    const wb_scheme_settings *settings;
    wb_quantized weight; /* starts with the codes, and the scales as they are stored */
    bool transpose;      /* the weight's own last two axes are the other way round */
    wb_tensor *made[6];  /* parts that were made for it, which are released afterwards */
    size_t made_count;
    wb_reading *reading;
    wb_error *err;
} wb_unpacker;

/* Tensors that have a scheme's names. The model is there for its metadata. */
typedef struct wb_candidate {
    const wb_model *model;
    const wb_tensor *codes, *scales; /* the scales may be missing */
} wb_candidate;

struct wb_scheme {
    const char *name;
    /* The ends of the names, after the stem. The scales may go by any of several. */
    const char *weight, *codes, *scales[6], *others[7];
    bool (*has_codes)(wb_candidate it);
    wb_status (*describe)(wb_unpacker *self);
};

const wb_scheme *wb_scheme_at(size_t index); /* NULL past the end */

wb_status wb_describe_scaled(wb_unpacker *self);
wb_status wb_describe_gguf(wb_unpacker *self);
wb_status wb_describe_fp4(wb_unpacker *self);
wb_status wb_describe_gpt_oss(wb_unpacker *self);
wb_status wb_describe_compressed_tensors(wb_unpacker *self);
wb_status wb_describe_gptq_or_awq(wb_unpacker *self);
wb_status wb_describe_mlx(wb_unpacker *self);
wb_status wb_describe_bitsandbytes_4bit(wb_unpacker *self);
wb_status wb_describe_bitsandbytes_8bit(wb_unpacker *self);

/* The member whose name is the stem and then `end`, or NULL. */
const wb_tensor *wb_member(const wb_unpacker *self, const char *end);
/* The same, but a miss is an error. */
WB_CHECKED wb_status wb_require_member(const wb_unpacker *self, const char *end,
                                       const wb_tensor **out);
/* WB_ERR_FORMAT: the codes lack the member whose name is `stem` and then `end`. */
wb_status wb_refuse_missing(const wb_tensor *codes, wb_str stem, const char *end, wb_error *err);
/* The member must be floats: one for all matrices, or one for each. */
WB_CHECKED wb_status wb_require_factors(const wb_unpacker *self, const wb_tensor *member);
/* WB_ERR_FORMAT: the member's type or shape does not suit the rest. */
wb_status wb_refuse_member(const wb_unpacker *self, const wb_tensor *member);
/* The member must have that type and that matrix's shape. */
WB_CHECKED wb_status wb_require_matrix(const wb_unpacker *self, const wb_tensor *member,
                                       wb_kind kind, uint64_t rows, uint64_t columns);
/* A member that is the text of a JSON object. */
WB_CHECKED wb_status wb_read_json_member(wb_unpacker *self, const wb_tensor *member,
                                         wb_fields *out);
/* The bundle's name without its last dot and what follows. */
wb_str wb_module_name(const wb_unpacker *self);

/* Gives the weight the shape of its codes, but with that many columns. */
void wb_shape_like_codes(wb_unpacker *self, uint64_t columns);
void wb_shape_as_matrix(wb_quantized *weight, uint64_t rows, uint64_t columns);
/* Finds the groups that the scales' shape and the config imply. */
WB_CHECKED wb_status wb_fit_groups(wb_unpacker *self);
/* Sets groups of that many columns in each row, for which `numbers` must have one each. */
WB_CHECKED wb_status wb_fit_row_groups(wb_unpacker *self, const wb_tensor *numbers,
                                       uint64_t columns);
/* Whether groups of that shape would need a grid of `down` by `across` scales; it sets them so. */
bool wb_try_groups(wb_quantized *weight, wb_group_shape groups, uint64_t down, uint64_t across);
/* The length of each of `count` groups along an axis, if there can be no doubt of it; or 0. */
uint64_t wb_evident_group_length(uint64_t axis, uint64_t count);

/* Each makes a part that lasts until the weight has been made. The first reads the same bytes as a
 * type of one byte. */
WB_CHECKED wb_status wb_make_retyped(wb_unpacker *self, const wb_tensor *bytes, wb_encoding_id as,
                                     const wb_tensor **out);
WB_CHECKED wb_status wb_make_constant(wb_unpacker *self, float value, const wb_tensor **out);
WB_CHECKED wb_status wb_make_values(wb_unpacker *self, const wb_quantized *part,
                                    const wb_tensor **out);

static inline bool wb_has_type(const wb_tensor *tensor, wb_encoding_id id) {
    return tensor->form.encoding->id == id;
}

static inline bool wb_is_fp8(const wb_tensor *tensor) {
    const wb_encoding *encoding = tensor->form.encoding;
    return encoding->kind == WB_KIND_FLOAT && encoding->block_bytes == 1 &&
           encoding->id != WB_FP8_E8M0;
}

#endif
