/* A model with each bundle replaced by its one weight, and with a config that says so. */
#include "arch/misfits.h"
#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"
#include "compute/factored.h"
#include "compute/views.h"

typedef struct unpacking {
    const wb_model *packed;
    wb_model *result;
    wb_bundles bundles;
    wb_scheme_settings settings;
    wb_reading reading;
} unpacking;

static wb_status take_scales(wb_unpacker *self) {
    const wb_bundle *bundle = self->bundle;
    const wb_scheme *scheme = bundle->scheme;
    const wb_tensor **scales = &self->weight.scales.tensor;
    for (size_t i = 0; i < WB_COUNT(scheme->scales) && scheme->scales[i]; i++) {
        const wb_tensor *found = wb_member(self, scheme->scales[i]);
        if (found && *scales)
            return wb_fail(self->err, WB_ERR_FORMAT,
                           "tensor '%.*s' has two scales, '%.*s' and '%.*s'", WB_SHOW(bundle->name),
                           WB_SHOW((*scales)->name), WB_SHOW(found->name));
        *scales = found ? found : *scales;
    }
    return *scales ? WB_OK : wb_require_member(self, scheme->scales[0], scales);
}

static wb_status check_members(const wb_unpacker *self) {
    const wb_bundle *bundle = self->bundle;
    for (size_t i = 0; i < bundle->count; i++) {
        const wb_tensor *member = bundle->members[i];
        if (!wb_form_is_plain(&member->form) || (i == 0 && !member->size))
            return wb_refuse_member(self, member);
        if (wb_str_ends_with(member->name, "pre_quant_scale"))
            return wb_fail(self->err, WB_ERR_UNSUPPORTED,
                           "tensor '%.*s' scales its layer's inputs, which is not a known scheme: "
                           "start from the model that it was quantized from",
                           WB_SHOW(member->name));
    }
    return WB_OK;
}

/* Packing turns such a layer into a Linear one, whose weight is [out, in]. */
static bool was_conv1d(const wb_unpacker *self) {
    static const char *const names[] = {".c_attn.weight", ".q_attn.weight", ".c_proj.weight",
                                        ".c_fc.weight"};
    for (size_t i = 0; i < WB_COUNT(names) && self->settings->has_conv1d; i++)
        if (wb_str_ends_with(self->bundle->name, names[i]))
            return self->weight.form.ndim == 2;
    return false;
}

static wb_status make_weight(wb_unpacker *self, wb_tensor **out) {
    const wb_encoding *type;
    wb_tensor *values;
    WB_TRY(check_members(self));
    WB_TRY(take_scales(self));
    WB_TRY(self->bundle->scheme->describe(self));
    WB_TRY(wb_reading_check(self->reading));
    WB_TRY(wb_exact_block_type(&self->weight, &type, self->err));
    WB_TRY(wb_dequantize(self->bundle->name, &self->weight, type, &values, self->err));
    wb_status status = wb_attach_factors(values, &self->weight, self->err);
    if (!status && self->transpose)
        status = wb_tensor_permute(values, (const int[]){0, 2, 1}, out, self->err);
    else if (!status && was_conv1d(self))
        status = wb_tensor_transpose(values, out, self->err);
    else if (!status)
        *out = wb_tensor_retain(values);
    wb_tensor_release(values);
    return status;
}

static wb_status add_weight(unpacking *self, const wb_bundle *bundle, wb_error *err) {
    wb_unpacker unpacker = {
        .bundle = bundle,
        .settings = &self->settings,
        .weight = {.codes = bundle->members[0], .model_type = self->settings.model_type},
        .reading = &self->reading,
        .err = err,
    };
    wb_tensor *weight;
    wb_status status = make_weight(&unpacker, &weight);
    for (size_t i = 0; i < unpacker.made_count; i++)
        wb_tensor_release(unpacker.made[i]);
    return status ? status : wb_model_adopt(self->result, weight, err);
}

static bool last_part_is(wb_str name, const char *part) {
    size_t size = strlen(part);
    return wb_str_ends_with(name, part) &&
           (name.size == size || name.data[name.size - size - 1] == '.');
}

/* ComfyUI's marker, and the scales of a quantized attention cache: neither is part of a weight. */
static bool is_leftover(const unpacking *self, const wb_tensor *tensor) {
    static const char *const of_cache[] = {"k_scale",    "v_scale",      "q_scale",     "kv_scale",
                                           "prob_scale", "k_zero_point", "v_zero_point"};
    for (size_t i = 0; i < WB_COUNT(of_cache) && self->settings.method; i++)
        if (last_part_is(tensor->name, of_cache[i]))
            return true;
    return last_part_is(tensor->name, "scaled_fp8") || last_part_is(tensor->name, "qscale_act");
}

/* The name that the model's scheme has for the scale of such codes, or NULL if they are none. */
static const char *missing_scale(const unpacking *self, const wb_tensor *tensor, wb_str *stem) {
    static const struct {
        wb_method method;
        const char *codes, *scale;
    } all[] = {
        {WB_METHOD_FP8, "weight", "weight_scale_inv"},
        {WB_METHOD_FP8, "_proj", "_proj_scale_inv"},
        {WB_METHOD_COMPRESSED_TENSORS, "weight", "weight_scale"},
        {WB_METHOD_COMPRESSED_TENSORS, "_proj", "_proj_scale"},
        {WB_METHOD_MODELOPT, "weight", "weight_scale"},
        {WB_METHOD_MODELOPT, "_proj", "_proj_scale"},
        {WB_METHOD_BITSANDBYTES, "weight", "weight.absmax"},
        {WB_METHOD_MLX, "weight", "scales"},
        {WB_METHOD_NONE, "qweight", "scales"},
        {WB_METHOD_NONE, "_packed", "_scale"},
        {WB_METHOD_NONE, "_blocks", "_scales"},
    };
    if (tensor->form.ndim < 2 || !self->settings.method ||
        (!wb_is_fp8(tensor) && tensor->form.encoding->kind != WB_KIND_INTEGER))
        return NULL;
    for (size_t i = WB_COUNT(all); i--;) {
        if ((all[i].method && all[i].method != self->settings.method) ||
            !wb_str_ends_with(tensor->name, all[i].codes))
            continue;
        *stem = (wb_str){tensor->name.data, tensor->name.size - strlen(all[i].codes)};
        bool is_8bit = all[i].method == WB_METHOD_BITSANDBYTES && wb_has_type(tensor, WB_INT8);
        return is_8bit ? "SCB" : all[i].scale;
    }
    return NULL;
}

/* Beside a scale, floats may be codes that were widened, or values that are already scaled. */
static wb_status refuse_widened(const unpacking *self, const wb_tensor *tensor, wb_error *err) {
    static const char *const ends[] = {"_scale_inv", "_scale"};
    for (size_t i = 0; i < WB_COUNT(ends) && self->settings.method; i++) {
        if (!wb_str_ends_with(tensor->name, ends[i]))
            continue;
        wb_str name = {tensor->name.data, tensor->name.size - strlen(ends[i])};
        const wb_tensor *weight = wb_model_find(self->packed, name);
        if (weight && weight->form.ndim >= 2)
            return wb_fail(
                err, WB_ERR_FORMAT,
                "tensor '%.*s' is %s, and nothing tells whether the scale '%.*s' has been "
                "applied to it: start from the model that it was made from",
                WB_SHOW(name), weight->form.encoding->name, WB_SHOW(tensor->name));
    }
    return WB_OK;
}

/* Either their codes are missing, or AWQ divides an activation by them, which no float model does.
 */
static wb_status refuse_lone_scales(const unpacking *self, const wb_tensor *tensor, wb_error *err) {
    wb_method method = self->settings.method;
    if ((method != WB_METHOD_GPTQ && method != WB_METHOD_AWQ) ||
        !last_part_is(tensor->name, "scales"))
        return WB_OK;
    return wb_fail(
        err, WB_ERR_UNSUPPORTED,
        "tensor '%.*s' has scales and no codes, so the model is not the same without it: "
        "start from the model that it was quantized from",
        WB_SHOW(tensor->name));
}

static wb_status add_other(unpacking *self, const wb_tensor *tensor, wb_error *err) {
    wb_str stem;
    const char *scale = missing_scale(self, tensor, &stem);
    if (scale)
        return wb_refuse_missing(tensor, stem, scale, err);
    WB_TRY(refuse_widened(self, tensor, err));
    WB_TRY(refuse_lone_scales(self, tensor, err));
    return is_leftover(self, tensor) ? WB_OK
                                     : wb_model_add(self->result, tensor->name, tensor, err);
}

static wb_status add_tensors(unpacking *self, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(self->packed, i)); i++) {
        const wb_bundle *bundle = wb_bundle_named(&self->bundles, tensor->name);
        /* A tensor that has the weight's name and is not its codes is found as a repeated name. */
        if (bundle && tensor == bundle->members[0])
            WB_TRY(add_weight(self, bundle, err));
        else if (!bundle || wb_str_equal(tensor->name, bundle->name))
            WB_TRY(add_other(self, tensor, err));
    }
    return WB_OK;
}

/* Unpacked, a model of mlx-lm is one of transformers, unless its layout is its own too. */
static wb_status restate_format(unpacking *self, wb_error *err) {
    wb_value pytorch = wb_value_from_text(WB_TYPE_STRING, wb_cstr("pt"));
    if (!wb_str_is(wb_model_text(self->packed, "format"), "mlx") || wb_model_mlx_mark(self->packed))
        return WB_OK;
    return wb_model_set(self->result, WB_METADATA, wb_cstr("format"), &pytorch, err);
}

static wb_status unpack(unpacking *self, wb_error *err) {
    bool declared;
    WB_TRY(wb_bundles_find(self->packed, &self->bundles, err));
    WB_TRY(wb_model_declares_scheme(self->packed, &declared, err));
    if (!declared && !wb_bundle_at(&self->bundles, 0)) {
        self->result = wb_model_retain(self->packed);
        return WB_OK;
    }
    WB_TRY(wb_scheme_settings_read(&self->reading, self->packed, &self->settings));
    WB_TRY(wb_model_new(self->packed, &self->result, err));
    self->result->whole = NULL; /* the scales are folded in, so no selection may look for them */
    WB_TRY(wb_scheme_settings_remove(&self->reading, self->result));
    WB_TRY(restate_format(self, err));
    return add_tensors(self, err);
}

wb_status wb_model_unpack(const wb_model *model, wb_model **out, wb_error *err) {
    unpacking self = {.packed = model, .reading = {.err = err}};
    wb_status status = wb_reading_end(&self.reading, unpack(&self, err));
    wb_bundles_free(&self.bundles);
    wb_buffer_free(&self.settings.groups);
    if (!status) {
        *out = self.result;
        return WB_OK;
    }
    wb_model_release(self.result);
    if (wb_model_path(model))
        wb_error_prefix(err, "%s", wb_model_path(model));
    return status;
}
