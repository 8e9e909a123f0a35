/* Choosing an encoding for each tensor. The choosers run in turn over one list, and each leaves
 * alone what an earlier one has decided. None of them writes: plan.c applies what they chose. */
#ifndef WB_WRITE_CHOOSE_H
#define WB_WRITE_CHOOSE_H

#include "formats/format.h"
#include "write/calibration.h"

typedef struct wb_mix wb_mix;

typedef struct wb_choice {
    const wb_tensor *tensor;
    const wb_encoding *encoding; /* NULL keeps the stored bytes */
    wb_inputs inputs;
    double expected_error; /* NaN unless a chooser measured it */
    bool decided;
    /* It has the overall encoding for want of another, so a size may change that. */
    bool by_default;
    bool skipped; /* the tensor is left out */
} wb_choice;

typedef struct wb_choices {
    const wb_model *model;
    const wb_format *format;
    const wb_write_options *options;
    wb_report *report;

    wb_choice *begin, *end;     /* one for each of the model's tensors, in its order */
    const wb_encoding *overall; /* the one encoding, the mix's main one, or f16 under a size */
    const wb_mix *mix;
    wb_calibration *calibration; /* NULL without one */
    size_t calibrated;           /* how many tensors it guides */
    bool for_llama_cpp;
} wb_choices;

/* The caller sets the first four fields and zeroes the rest, and frees the choices whether or not
 * this succeeds. Afterwards every chosen encoding fits its tensor. */
WB_CHECKED wb_status wb_choose(wb_choices *choices, wb_error *err);
void wb_choices_free(wb_choices *choices);

/* Whether the options choose by role, as a mix and a size do. */
bool wb_needs_gguf_names(const wb_write_options *options);
/* How to encode the tensor, with what is known of its inputs. */
wb_encode_options wb_encode_options_for(const wb_choices *choices, const wb_choice *choice);

/* ---- For the choosers ----------------------------------------------------------------------- */

/* By the caller's rules, or list of choices. */
WB_CHECKED wb_status wb_choose_by_rules(wb_choices *choices, wb_error *err);
/* By the mix, for the tensors that llama.cpp quantizes. */
WB_CHECKED wb_status wb_choose_by_mix(wb_choices *choices, wb_error *err);
/* By measured error within the size, for the matrices that have their encoding by default. */
WB_CHECKED wb_status wb_choose_by_size(wb_choices *choices, wb_error *err);

/* Opens the calibration, if there is one, and gives each tensor its inputs. */
WB_CHECKED wb_status wb_find_inputs(wb_choices *choices, wb_error *err);
/* Refuses a chosen encoding whose tensor lacks the inputs that it should have. */
WB_CHECKED wb_status wb_require_inputs(wb_choices *choices, wb_error *err);

/* Keeps the types that few builds of llama.cpp load out of a GGUF, unless they were asked for. */
WB_CHECKED wb_status wb_choose_around_newer_types(wb_choices *choices, wb_error *err);

/* One encoding that the format holds, by its name; NULL for a NULL name. */
WB_CHECKED wb_status wb_choices_find_encoding(const wb_choices *choices, const char *name,
                                              const wb_encoding **out, wb_error *err);

static inline void wb_decide(wb_choice *choice, const wb_encoding *encoding) {
    choice->encoding = encoding;
    choice->decided = true;
}

/* Whether it only leaves out the zeros of floats. */
static inline bool wb_encoding_is_sparse(const wb_encoding *encoding) {
    return encoding->id == WB_BITMASK || encoding->id == WB_SPARSE_F16 ||
           encoding->id == WB_SPARSE_2_4 || encoding->id == WB_BSR || encoding->id == WB_NULL_REF;
}

/* The encoding that the tensor will have. */
static inline const wb_encoding *wb_chosen_encoding(const wb_choice *choice) {
    return choice->encoding ? choice->encoding : choice->tensor->form.encoding;
}

#endif
