/* What the Python package needs beyond weightbox.h. It is not installed, and may change. */
#ifndef WEIGHTBOX_PRIVATE_H
#define WEIGHTBOX_PRIVATE_H

#include "weightbox.h"

/* ---- Downloading ----------------------------------------------------------------------------- */

/* A tree of files that lie elsewhere, such as a repository on the Hub. */
typedef struct wb_remote {
    const char *name;         /* for messages */
    const char *const *paths; /* relative, with slashes */
    size_t count;
    /* Gives the path of a local copy, valid until the next call, or NULL to cancel. It is asked
     * only for a config or an index. */
    const char *(*fetch)(void *user, size_t index);
    void *user;
} wb_remote;

/* Sets `needed[i]` for each file that wb_open would read. `path` names a file or a folder in the
 * tree, and is "" for its top. */
WB_CHECKED wb_status wb_needed_files(const wb_remote *remote, const char *path, bool *needed,
                                     wb_error *err);

/* ---- Placing adapters ------------------------------------------------------------------------ */

/* New values for some of a model's tensors, such as a state dict, under the model's names and in
 * its layouts. A stack of which only some experts are given keeps the others. A tied head is left
 * out. */
WB_CHECKED wb_status wb_model_arrange_part(const wb_model *part, const wb_model *model,
                                           wb_model **out, wb_error *err);

/* Finds a model's tensors under the names that they have once transformers has loaded them, with or
 * without a root. With `usual_roots_only`, "ema.w" is not taken for "w". */
typedef struct wb_matcher wb_matcher;

WB_CHECKED wb_status wb_matcher_new(const wb_model *model, bool usual_roots_only, wb_matcher **out,
                                    wb_error *err);
const wb_tensor *wb_matcher_find(const wb_matcher *matcher, wb_str name); /* or NULL */
void wb_matcher_free(wb_matcher *matcher);
/* The JSON table of what tensors do not tell about each model_type, such as its head's name. */
const char *wb_model_types(void);

#define WB_POSITION_BITS 40

/* The model under "gguf" or "hf" names, the latter in every form. In place of each value is its
 * address, a lazy uint64: its tensor's index in the model, shifted up by WB_POSITION_BITS, plus its
 * position in that tensor. */
WB_CHECKED wb_status wb_model_locate(const wb_model *model, const char *names, wb_model **out,
                                     wb_error *err);

/* ---- Combining ------------------------------------------------------------------------------- */

/* What wb_lineage_combine would append, for a caller that changes it first. */
typedef struct wb_combination {
    const char *kind;
    wb_ref on;
    wb_str details;
    const wb_op *ops; /* if it combines adapters */
    size_t op_count;
    const wb_model *model; /* otherwise */
} wb_combination;

WB_CHECKED wb_status wb_combination_new(const char *path, const wb_ref *refs, size_t count,
                                        const wb_combine_options *how, wb_ref base,
                                        wb_combination **out, wb_report **report, wb_error *err);
void wb_combination_free(wb_combination *combination);

#endif
