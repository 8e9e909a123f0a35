/* The one model that every reader yields and every writer takes. */
#ifndef WB_MODEL_MODEL_H
#define WB_MODEL_MODEL_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/index.h"
#include "model/tensor.h"

/* Far above any real model; readers refuse more before they allocate. */
enum { WB_MAX_TENSORS = 1 << 21, WB_MAX_KEYS = 1 << 20, WB_MAX_SHARDS = 65535 };

/* Metadata keys that the HK writer keeps for itself. */
#define WB_RESERVED_PREFIX "weightbox."

typedef struct wb_entry {
    wb_str key;
    wb_value value;
    bool is_removed;              /* see wb_model_draft */
    struct wb_deferred *deferred; /* see model/deferred.h */
} wb_entry;

typedef struct wb_entries {
    wb_buffer list; /* of wb_entry */
    wb_index index;
} wb_entries;

struct wb_model {
    atomic_size_t references;
    wb_arena arena;
    wb_buffer tensors; /* of wb_tensor pointers */
    wb_index names;
    wb_entries tables[3];
    wb_buffer kept_sources, kept_models; /* of pointers: what the entries point into */

    /* Set on a model that was opened. A set of shards takes all but `path` from its first. */
    const char *format, *path;
    wb_source *file;
    wb_file_status status;
    wb_verify_mode verify;
    uint32_t shard_index, shard_count; /* a count of 0 or 1 means a whole model */
    wb_buffer shards;                  /* of a set: pointers to the model of each file */
    const void *native;                /* the reader's own notes, in the arena */
    uint32_t gguf_version;             /* of the GGUF that it first came from, or 0 */
    wb_str folder_name;                /* of the model's folder that it first came from, or empty */

    /* Set on a model made like another: the opened model behind it. */
    const wb_model *origin;
    const wb_model *whole; /* the opened model or checkout that it may be only a part of */
    bool is_checkout;      /* it stands for one generation, so the history does not go with it */

    /* Models made like this one share these. See arch/family.h and model/renaming.h. */
    wb_str description; /* of a family, from the caller */
    const char *description_path;
    const wb_note *remarks;
    size_t remark_count;
    const wb_model *renamed; /* the one that holds the next two */
    wb_buffer formers;
    wb_index former_names;
};

/* The model itself if it was opened, the one that it derives from, or NULL. */
const wb_model *wb_model_origin(const wb_model *model);
/* The files of an opened model: its shards, or just itself. NULL past the end. */
const wb_model *wb_model_part(const wb_model *model, size_t index);

/* wb_model_add for each tensor of `from`, under its own name. */
WB_CHECKED wb_status wb_model_add_all(wb_model *model, const wb_model *from, wb_error *err);

/* For readers. The tensor's reference passes to the call; a repeated name is WB_ERR_FORMAT. */
WB_CHECKED wb_status wb_model_adopt(wb_model *model, wb_tensor *tensor, wb_error *err);
/* Copies nothing: the key and the value's data must lie in the model's file, arena or something
 * that it keeps, or be static. A repeated key is WB_ERR_FORMAT. */
WB_CHECKED wb_status wb_model_link(wb_model *model, wb_table table, wb_str key, wb_value value,
                                   wb_error *err);
WB_CHECKED wb_status wb_model_link_entry(wb_model *model, wb_table table, const wb_entry *entry,
                                         wb_error *err);
WB_CHECKED wb_status wb_model_link_table(wb_model *model, const wb_model *from, wb_table table,
                                         wb_error *err);
WB_CHECKED wb_status wb_model_unlink(wb_model *model, wb_table table, wb_str key, wb_error *err);
/* wb_model_set for a long run of changes: a removed key is only marked so. Lookups and models made
 * like this one skip it, but the table cannot be listed until it is swept. */
WB_CHECKED wb_status wb_model_draft(wb_model *model, wb_table table, wb_str key,
                                    const wb_value *value, wb_error *err);
WB_CHECKED wb_status wb_model_sweep(wb_model *model, wb_table table, wb_error *err);
/* A header field that is a number, or text to be copied. */
WB_CHECKED wb_status wb_model_header_int(wb_model *model, const char *key, uint64_t number,
                                         wb_error *err);
WB_CHECKED wb_status wb_model_header_text(wb_model *model, const char *key, wb_type type,
                                          wb_str text, wb_error *err);
/* Each adds a reference that lasts as long as the model. */
WB_CHECKED wb_status wb_model_keep_source(wb_model *model, const wb_source *source, wb_error *err);
WB_CHECKED wb_status wb_model_keep_model(wb_model *model, const wb_model *other, wb_error *err);
WB_CHECKED wb_status wb_model_add_shard(wb_model *set, const wb_model *shard, wb_error *err);

/* Metadata by key: "" and false where it is missing or of another type. */
wb_str wb_model_text(const wb_model *model, const char *key);
bool wb_model_int(const wb_model *model, const char *key, int64_t *out);
/* The value of "<general.architecture>.<suffix>", or NULL. */
const wb_value *wb_model_hyperparameter(const wb_model *model, const char *suffix);

bool wb_model_has_file(const wb_model *model, const char *name);

#define WB_ROPE_STYLE_KEY "hk.rope_style"
/* Whether q and k have GGUF names but Hugging Face's order of rows, where the two orders differ. */
bool wb_model_has_unpermuted_rows(const wb_model *model);

#endif
