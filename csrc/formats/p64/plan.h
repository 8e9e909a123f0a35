/* Everything about a P64 file that is decided before a byte of it is written. */
#ifndef WB_FORMATS_P64_PLAN_H
#define WB_FORMATS_P64_PLAN_H

#include "formats/p64/p64.h"

/* The write options, checked and with their defaults. */
typedef struct wb_p64_settings {
    int revision;
    uint32_t page_size;
    const wb_encoding *ffn, *layout; /* NULL unless asked for */
    const wb_model *origin;          /* the P64 file that the model derives from, or NULL */
    const wb_p64_file *original;     /* ... and its reader's notes */
} wb_p64_settings;

typedef struct wb_p64_plan {
    const wb_model *model;
    wb_role_finder *find_role;
    wb_p64_settings settings;
    wb_p64_profile profile;
    wb_p64_hparams hparams;
    uint32_t layers;
    wb_p64_header header;
    wb_p64_entry *entries; /* in the order of the file */
    wb_buffer tokenizer, extension;
    bool keeps_places; /* the original's layers are still the model's */
    bool paged;        /* as upstream's FFN profiles: every blob on a page, and a blank schedule */
    uint64_t size;
    wb_arena arena;
} wb_p64_plan;

WB_CHECKED wb_status wb_p64_read_settings(const wb_model *model, const wb_write_options *options,
                                          wb_p64_settings *out, wb_error *err);
/* The original's entry for a tensor of this name, or NULL. */
const wb_p64_entry *wb_p64_original_entry(const wb_p64_settings *settings, wb_str name);

/* Makes every refusal. Free the plan whether or not it succeeds. */
WB_CHECKED wb_status wb_p64_make_plan(wb_p64_plan *plan, const wb_model *model,
                                      const wb_write_options *options, const wb_sink *sink,
                                      wb_error *err);
void wb_p64_free_plan(wb_p64_plan *plan);
/* Notes what the planned file will not give back. */
WB_CHECKED wb_status wb_p64_note_losses(const wb_p64_plan *plan, wb_report *report, wb_error *err);

#endif
