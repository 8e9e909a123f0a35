#include "write/survival.h"

#include <math.h>

#include "base/text.h"
#include "compute/rounded.h"

#define LEAST_ACCEPTABLE_SURVIVAL 0.9

/* The tensors that lose too much, among those that have one remedy. */
typedef struct weakened {
    size_t count;
    const wb_tensor *weakest;
    double least;
} weakened;

typedef struct survey {
    weakened by_nearest; /* floats, which stochastic rounding would help */
    weakened by_encoding;
    bool f16_loses; /* in some tensor, so it is no advice for the whole model */
} survey;

bool wb_wants_stochastic_rounding(const wb_write_options *options) {
    return wb_str_is(wb_cstr(options->rounding), "stochastic");
}

wb_status wb_survival_measure(const wb_model *planned, const wb_write_options *options,
                              wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(planned, i)); i++)
        WB_TRY(wb_rounded_measure(tensor, !options->dry_run, &options->run, err));
    return WB_OK;
}

static void add_weakened(weakened *group, const wb_tensor *tensor, double survived) {
    if (group->count == 0 || survived < group->least) {
        group->weakest = tensor;
        group->least = survived;
    }
    group->count++;
}

static double survey_tensor(survey *found, const wb_tensor *tensor, bool stochastic) {
    wb_update_sums sums = wb_rounded_sums(tensor);
    if (!(sums.whole > 0))
        return NAN;
    double survived = sums.kept / sums.whole, in_f16 = sums.kept_in_f16 / sums.whole;
    bool draws_help = !stochastic && wb_rounds_stochastically(tensor->form.encoding);
    found->f16_loses |= !isfinite(in_f16) || in_f16 < LEAST_ACCEPTABLE_SURVIVAL;
    if (survived < LEAST_ACCEPTABLE_SURVIVAL)
        add_weakened(draws_help ? &found->by_nearest : &found->by_encoding, tensor, survived);
    return survived;
}

static void add_loss(wb_report *report, const weakened *group, const char *advice, wb_hint hint) {
    wb_report_hint(report, WB_NOTE_LOSS, hint,
                   "rounding erases part of the update in %zu tensor%s: only %.0f%% of it survives "
                   "in '%.*s' as %s. To keep it, %s",
                   group->count, group->count == 1 ? "" : "s", 100 * fmax(group->least, 0),
                   WB_SHOW(group->weakest->name), group->weakest->form.encoding->name, advice);
}

/* An encoding for the whole model leaves vectors as they are. */
static void advise_encoding(wb_report *report, const survey *found) {
    const wb_tensor *weakest = found->by_encoding.weakest;
    bool f16_helps = !found->f16_loses && weakest->form.encoding->id != WB_F16;
    wb_hint hint = weakest->form.ndim < 2 ? wb_hint_for_tensor("encoding", weakest->name, "f32")
                                          : WB_HINT("encoding", f16_helps ? "f16" : "f32");
    add_loss(report, &found->by_encoding, "replace any mix or encoding with", hint);
}

void wb_survival_report(const wb_model *planned, const wb_write_options *options,
                        wb_report *report) {
    survey found = {0};
    wb_report_row *rows = (wb_report_row *)report->rows.data;
    for (size_t i = 0; wb_report_tensor(report, i); i++) {
        const wb_tensor *tensor = wb_model_find(planned, rows[i].name);
        if (tensor)
            rows[i].survived = survey_tensor(&found, tensor, wb_wants_stochastic_rounding(options));
    }
    if (found.by_nearest.count)
        add_loss(report, &found.by_nearest, "add", WB_HINT("rounding", "stochastic"));
    if (found.by_encoding.count)
        advise_encoding(report, &found);
}
