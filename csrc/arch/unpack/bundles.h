/* A bundle is the tensors that together hold one packed weight: its codes, scales, zeros and so on.
 * Names and types alone tell the bundles, so finding them reads no config and no values. */
#ifndef WB_ARCH_UNPACK_BUNDLES_H
#define WB_ARCH_UNPACK_BUNDLES_H

#include "model/model.h"

enum { WB_MAX_MEMBERS = 16 };

typedef struct wb_scheme wb_scheme;

typedef struct wb_bundle {
    const wb_scheme *scheme;
    wb_str name;                              /* the weight's own, which the codes may have too */
    wb_str stem;                              /* what the members' names start with */
    const wb_tensor *members[WB_MAX_MEMBERS]; /* the codes first */
    size_t count;
} wb_bundle;

/* It borrows the model's tensors. Zero-initialise it. */
typedef struct wb_bundles {
    wb_buffer list; /* of wb_bundle */
    wb_index by_name;
    wb_arena names;
} wb_bundles;

/* Members that a selection has left behind are found in the model that it was made from. */
WB_CHECKED wb_status wb_bundles_find(const wb_model *model, wb_bundles *out, wb_error *err);
void wb_bundles_free(wb_bundles *bundles);

const wb_bundle *wb_bundle_at(const wb_bundles *bundles, size_t index); /* NULL past the end */
/* By the name of the weight or of any member; or NULL. */
const wb_bundle *wb_bundle_named(const wb_bundles *bundles, wb_str name);
/* Whether it is a GGUF's weight with its .scale, which llama.cpp reads as it is. */
bool wb_bundle_is_for_llama_cpp(const wb_bundle *bundle);

/* For tensors that are not yet a model: the codes of the packed weight of that name, or NULL.
 * `tables` has their metadata. */
typedef const wb_tensor *wb_tensor_finder(const void *context, wb_str name);
WB_CHECKED wb_status wb_bundle_codes(const wb_model *tables, wb_tensor_finder *find,
                                     const void *context, wb_str weight, const wb_tensor **out,
                                     wb_error *err);

/* Whether the model's config says that its weights are packed, in a known scheme or not. */
WB_CHECKED wb_status wb_model_declares_scheme(const wb_model *model, bool *out, wb_error *err);
/* Refuses, by its name, a scheme or a variant in the config that cannot be unpacked. */
WB_CHECKED wb_status wb_require_known_scheme(const wb_model *model, wb_error *err);
/* Whether the config says so, or the model has a bundle. */
WB_CHECKED wb_status wb_model_is_packed(const wb_model *model, bool *out, wb_error *err);

#endif
