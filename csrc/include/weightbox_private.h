/* What the bindings need beyond weightbox.h. It is not installed, and may change. */
#ifndef WEIGHTBOX_PRIVATE_H
#define WEIGHTBOX_PRIVATE_H

#include "weightbox.h"

/* ---- Options by name ------------------------------------------------------------------------- */

/* The fields of wb_write_options and wb_open_options that are plain values. */
typedef enum wb_option_table { WB_WRITE_OPTIONS, WB_OPEN_OPTIONS } wb_option_table;

typedef enum wb_option_type {
    WB_OPTION_FLAG,
    WB_OPTION_COUNT,
    WB_OPTION_SIZE, /* a count of bytes, or text such as "5GB" or "512MiB" */
    WB_OPTION_TEXT,
    WB_OPTION_PATH
} wb_option_type;

typedef struct wb_option {
    const char *name;
    wb_option_type type;
    const char *choices; /* the words that it may be, with spaces between; or NULL for any */
    const char *formats; /* likewise, the formats that it applies to */
    const char *help;
} wb_option;

const wb_option *wb_option_at(wb_option_table table, size_t index); /* NULL past the end */
/* `options` is the struct of the option's table. Text is borrowed. */
WB_CHECKED wb_status wb_option_set_number(const wb_option *option, void *options, uint64_t number,
                                          wb_error *err);
WB_CHECKED wb_status wb_option_set_text(const wb_option *option, void *options, const char *text,
                                        wb_error *err);

/* ---- JSON, for Lua --------------------------------------------------------------------------- */

typedef enum wb_node_kind {
    WB_NODE_NULL,
    WB_NODE_VALUE,
    WB_NODE_ARRAY,
    WB_NODE_OBJECT
} wb_node_kind;

/* JSON is a list of these, in which an array or an object is followed by all that it holds. */
typedef struct wb_json_node {
    wb_node_kind kind;
    wb_str key;     /* within an object */
    size_t count;   /* of an array's or an object's own members */
    wb_value value; /* a bool, a string, an i64, or any other number as an f64 */
} wb_json_node;

/* Reads what Python's json.load does, a byte-order mark too. Release the nodes with free. */
WB_CHECKED wb_status wb_json_decode(wb_str text, wb_json_node **out, wb_error *err);
/* Writes as Python's json.dumps does, or indented as a file. Release the text with free. */
WB_CHECKED wb_status wb_json_encode(const wb_json_node *nodes, size_t count, bool indent,
                                    char **out, wb_error *err);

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

/* For a tree's reader that waits in one of the core's threads: whether the call has been cancelled
 * meanwhile. On the calling thread it is always false. */
bool wb_call_is_cancelled(void);

/* ---- Placing adapters ------------------------------------------------------------------------ */

/* The model's tensors, lazily, under the names and in the arrangement that they have in `like`:
 * with or without a root, under GGUF's names, fused or stacked. The others keep their names. A
 * model that needs no change is given as a new reference to itself. */
WB_CHECKED wb_status wb_model_arrange_like(const wb_model *model, const wb_model *like,
                                           wb_model **out, wb_error *err);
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
