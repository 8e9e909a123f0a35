/* P64's own write options, and the encodings that they choose. */
#include "base/text.h"
#include "formats/p64/plan.h"

enum { DEFAULT_PAGE = 16384, MAX_PAGE = 1 << 30 };

/* Sets `*out` if the option names that encoding. */
static bool names(const char *option, wb_encoding_id id, const wb_encoding **out) {
    if (!wb_str_is_caseless(wb_cstr(option), WB_ENCODING(id)->name))
        return false;
    *out = WB_ENCODING(id);
    return true;
}

wb_status wb_p64_read_settings(const wb_model *model, const wb_write_options *options,
                               wb_p64_settings *out, wb_error *err) {
    *out = (wb_p64_settings){.revision = options->revision ? options->revision : 1,
                             .page_size = DEFAULT_PAGE};
    const wb_model *origin = wb_model_origin(model);
    out->original = wb_p64_file_of(origin);
    if (out->original) {
        out->origin = origin;
        out->page_size = (uint32_t)wb_min(out->original->header.page_size, MAX_PAGE);
    }
    if (options->page_size)
        out->page_size = options->page_size;
    if (out->revision != 1 && out->revision != 2)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "revision must be 1 (the specification) or 2 (what P64's makers write), "
                       "not %d",
                       out->revision);
    if (!wb_is_power_of_two(out->page_size) || out->page_size < WB_P64_MIN_PAGE ||
        out->page_size > MAX_PAGE)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "page_size must be a power of two from %d to %d, not %u", WB_P64_MIN_PAGE,
                       MAX_PAGE, (unsigned)out->page_size);
    if (options->ffn && !names(options->ffn, WB_TERNARY, &out->ffn) &&
        !names(options->ffn, WB_Q4_0, &out->ffn))
        return wb_fail(err, WB_ERR_ARGUMENT, "ffn must be 'ternary' or 'q4_0', not '%.64s'",
                       options->ffn);
    if (options->layout && !names(options->layout, WB_Q4_K_SOA, &out->layout))
        return wb_fail(err, WB_ERR_ARGUMENT, "layout must be 'q4_k_soa', not '%.64s'",
                       options->layout);
    return WB_OK;
}

const wb_p64_entry *wb_p64_original_entry(const wb_p64_settings *settings, wb_str name) {
    size_t index = settings->origin ? wb_index_find(&settings->origin->names, name) : WB_ABSENT;
    return index == WB_ABSENT ? NULL : &settings->original->entries[index];
}

/* The specification repacks every q4_k matrix; upstream only the projections and embeddings. */
static bool suits_layout(const wb_tensor *tensor, uint16_t role, int revision) {
    if (tensor->form.encoding->id != WB_Q4_K || tensor->form.ndim != 2)
        return false;
    return revision == 1 || role <= WB_P64_FFN_DOWN || role == WB_P64_TOKEN_EMBD ||
           role == WB_P64_OUTPUT;
}

wb_status wb_p64_choose(const wb_model *model, const wb_tensor *tensor,
                        const wb_write_options *options, wb_role_finder *find_role,
                        const wb_encoding **out, wb_error *err) {
    wb_p64_settings settings;
    WB_TRY(wb_p64_read_settings(model, options, &settings, err));
    *out = NULL;
    if (!settings.ffn && !settings.layout)
        return WB_OK;
    const wb_p64_entry *original = wb_p64_original_entry(&settings, tensor->name);
    uint16_t role =
        original ? original->role : wb_p64_place_of_any_name(tensor->name, find_role).role;
    if (settings.ffn && role >= WB_P64_FFN_GATE && role <= WB_P64_FFN_DOWN &&
        wb_encoding_holds_weights(tensor->form.encoding))
        *out = settings.ffn;
    else if (suits_layout(tensor, role, settings.revision))
        *out = settings.layout;
    return WB_OK;
}
