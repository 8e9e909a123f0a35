#include "arch/unpack/bundles.h"

#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"

/* What a packed layer keeps for quantizing its inputs, or to describe itself. These go with the
 * bundle, after the module's name or else after the name of a fused weight. */
static const char *const of_module[] = {
    "input_scale", "input_zero_point", "input_global_scale", "activation_scale", "qscale_act",
    "scale_input", "output_scale",     "pre_quant_scale",    "comfy_quant"};
static const char *const of_fused_weight[] = {"_input_scale", "_activation_scale"};

typedef struct finder {
    const wb_model *model; /* for its metadata */
    wb_tensor_finder *find;
    const void *context;
    const wb_model *whole; /* where members may have been left behind, or NULL */
    wb_buffer name;
} finder;

static const wb_tensor *look_up(finder *self, wb_str stem, const char *end) {
    self->name.size = 0;
    wb_buffer_put_str(&self->name, stem);
    wb_buffer_put_str(&self->name, wb_cstr(end));
    const wb_tensor *found = self->find(self->context, wb_buffer_str(&self->name));
    return found || !self->whole ? found : wb_model_find(self->whole, wb_buffer_str(&self->name));
}

/* The list ends at its size, or at a NULL. */
static void add_members(finder *self, wb_bundle *bundle, wb_str stem, const char *const *ends,
                        size_t size) {
    for (size_t i = 0; i < size && ends[i]; i++) {
        const wb_tensor *member = look_up(self, stem, ends[i]);
        if (member && bundle->count < WB_MAX_MEMBERS)
            bundle->members[bundle->count++] = member;
    }
}

/* An end such as "weight" is a whole part of a dotted name, and one such as "_packed" is not. */
static bool strip_end(wb_str name, const char *end, wb_str *stem) {
    if (!wb_str_ends_with(name, end))
        return false;
    *stem = (wb_str){name.data, name.size - strlen(end)};
    return !end[0] || end[0] == '_' || !stem->size || stem->data[stem->size - 1] == '.';
}

static bool try_scheme(finder *self, const wb_scheme *scheme, const wb_tensor *codes,
                       wb_bundle *out) {
    *out = (wb_bundle){.scheme = scheme, .members = {codes}, .count = 1};
    if (!strip_end(codes->name, scheme->codes, &out->stem))
        return false;
    add_members(self, out, out->stem, scheme->scales, WB_COUNT(scheme->scales));
    if (!scheme->has_codes((wb_candidate){self->model, codes, out->members[1]}))
        return false;
    add_members(self, out, out->stem, scheme->others, WB_COUNT(scheme->others));
    return out->count > 1;
}

static void add_extras(finder *self, wb_bundle *bundle) {
    wb_str module;
    if (strip_end(bundle->name, "weight", &module))
        add_members(self, bundle, module, of_module, WB_COUNT(of_module));
    else
        add_members(self, bundle, bundle->name, of_fused_weight, WB_COUNT(of_fused_weight));
}

static wb_status claim(wb_bundles *bundles, wb_str name, wb_error *err) {
    size_t position = bundles->list.size / sizeof(wb_bundle) - 1, earlier;
    WB_TRY(wb_index_add(&bundles->by_name, name, position, &earlier, err));
    if (earlier == WB_ABSENT || earlier == position)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT, "tensor '%.*s' belongs to two packed weights",
                   WB_SHOW(name));
}

static wb_status add_bundle(finder *self, wb_bundles *bundles, wb_bundle *bundle, wb_error *err) {
    size_t size = bundle->stem.size + strlen(bundle->scheme->weight);
    char *name = wb_arena_alloc(&bundles->names, size + 1, 1);
    if (!name)
        return wb_fail_memory(err);
    memcpy(name, bundle->stem.data, bundle->stem.size);
    memcpy(name + bundle->stem.size, bundle->scheme->weight, size - bundle->stem.size);
    bundle->name = (wb_str){name, size};
    add_extras(self, bundle);
    wb_buffer_put(&bundles->list, bundle, sizeof *bundle);
    WB_TRY(wb_buffer_check(&bundles->list, err));
    WB_TRY(claim(bundles, bundle->name, err));
    for (size_t i = 0; i < bundle->count; i++)
        WB_TRY(claim(bundles, bundle->members[i]->name, err));
    return WB_OK;
}

/* Scales that were left behind still apply to the codes that they were stored with, but not to
 * values that have since replaced those. */
static const wb_model *whole_of(const wb_model *model, const wb_tensor *codes) {
    const wb_tensor *original = model->whole ? wb_model_find(model->whole, codes->name) : NULL;
    return original && wb_tensor_same_storage(original, codes) ? model->whole : NULL;
}

static wb_status find_all(finder *self, wb_bundles *bundles, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(self->model, i)); i++) {
        const wb_scheme *scheme;
        wb_bundle bundle;
        self->whole = whole_of(self->model, tensor);
        for (size_t row = 0; (scheme = wb_scheme_at(row)); row++)
            if (try_scheme(self, scheme, tensor, &bundle))
                break;
        if (scheme)
            WB_TRY(add_bundle(self, bundles, &bundle, err));
    }
    return wb_buffer_check(&self->name, err);
}

static const wb_tensor *find_in_model(const void *model, wb_str name) {
    return wb_model_find(model, name);
}

wb_status wb_bundles_find(const wb_model *model, wb_bundles *out, wb_error *err) {
    finder self = {.model = model, .find = find_in_model, .context = model};
    wb_status status = find_all(&self, out, err);
    wb_buffer_free(&self.name);
    return status;
}

wb_status wb_bundle_codes(const wb_model *tables, wb_tensor_finder *find, const void *context,
                          wb_str weight, const wb_tensor **out, wb_error *err) {
    finder self = {.model = tables, .find = find, .context = context};
    const wb_scheme *scheme;
    *out = NULL;
    for (size_t row = 0; !*out && (scheme = wb_scheme_at(row)); row++) {
        wb_bundle bundle;
        wb_str stem;
        const wb_tensor *codes =
            strip_end(weight, scheme->weight, &stem) ? look_up(&self, stem, scheme->codes) : NULL;
        if (codes && try_scheme(&self, scheme, codes, &bundle))
            *out = codes;
    }
    wb_status status = wb_buffer_check(&self.name, err);
    wb_buffer_free(&self.name);
    return status;
}

void wb_bundles_free(wb_bundles *bundles) {
    wb_buffer_free(&bundles->list);
    wb_index_free(&bundles->by_name);
    wb_arena_free(&bundles->names);
    *bundles = (wb_bundles){0};
}

wb_status wb_model_is_packed(const wb_model *model, bool *out, wb_error *err) {
    wb_bundles bundles = {0};
    wb_status status = wb_bundles_find(model, &bundles, err);
    *out = wb_bundle_at(&bundles, 0) != NULL;
    wb_bundles_free(&bundles);
    return status || *out ? status : wb_model_declares_scheme(model, out, err);
}

const wb_bundle *wb_bundle_at(const wb_bundles *bundles, size_t index) {
    size_t count = bundles->list.size / sizeof(wb_bundle);
    return index < count ? (const wb_bundle *)bundles->list.data + index : NULL;
}

const wb_bundle *wb_bundle_named(const wb_bundles *bundles, wb_str name) {
    return wb_bundle_at(bundles, wb_index_find(&bundles->by_name, name));
}
