/* Choosing a record of a log by a metric. */
#include <math.h>

#include "base/text.h"
#include "lineage/history.h"

typedef struct contest {
    const wb_log *log;
    const wb_str *run_name; /* NULL admits every record */
    wb_str metric;
} contest;

static bool admits(const contest *self, const wb_record *record) {
    return !self->run_name || wb_str_equal(record->run_name, *self->run_name);
}

static bool changes_weights(const wb_record *record) {
    for (int kind = WB_LORA_ADAPTER; kind <= WB_NEW_LAYER; kind++)
        if (record->kind == wb_record_kinds[kind])
            return true;
    return false;
}

static const wb_record *find_best(const contest *self, double sign, bool of_weights) {
    const wb_record *record, *best = NULL;
    double lowest = 0;
    for (size_t i = 0; (record = wb_log_record(self->log, i)); i++) {
        if (!admits(self, record) || changes_weights(record) != of_weights)
            continue;
        for (size_t j = 0; j < record->metric_count; j++) {
            double value = sign * record->metrics[j].value;
            if (wb_str_equal(record->metrics[j].name, self->metric) && !isnan(value) &&
                (!best || value < lowest)) {
                best = record;
                lowest = value;
            }
        }
    }
    return best;
}

/* "eval_loss" and "train/Loss" are, and "glossary_score" is not. */
static bool is_loss(wb_str metric) {
    for (size_t start = 0, end = 0; end <= metric.size; end++) {
        if (end < metric.size && (unsigned)((metric.data[end] | 0x20) - 'a') < 26)
            continue;
        if (wb_str_is_caseless((wb_str){metric.data + start, end - start}, "loss"))
            return true;
        start = end + 1;
    }
    return false;
}

static wb_status fail_no_metric(const contest *self, wb_error *err) {
    wb_buffer names = {0};
    const wb_record *record, *newest = NULL;
    for (size_t i = 0; (record = wb_log_record(self->log, i)); i++)
        newest = admits(self, record) && record->metric_count ? record : newest;
    for (size_t i = 0; newest && i < newest->metric_count; i++)
        wb_buffer_printf(&names, "%s'%.*s'", i ? ", " : ": the newest with metrics has ",
                         WB_SHOW(newest->metrics[i].name));
    wb_error_set(err, WB_ERR_LINEAGE, "no record%s has a number for the metric '%.*s'%.*s",
                 self->run_name ? " of that run" : "", WB_SHOW(self->metric),
                 WB_SHOW(wb_buffer_str(&names)));
    wb_buffer_free(&names);
    return WB_ERR_LINEAGE;
}

static wb_status decide(const contest *self, const char *mode, const wb_record **out,
                        wb_error *err) {
    bool wants_lowest = mode ? strcmp(mode, "min") == 0 : is_loss(self->metric);
    bool wants_highest = mode && strcmp(mode, "max") == 0;
    if (!wants_lowest && !wants_highest)
        return wb_fail(
            err, WB_ERR_ARGUMENT,
            "say whether a lower or a higher '%.*s' is better: mode is \"min\" or \"max\"",
            WB_SHOW(self->metric));
    double sign = wants_highest ? -1 : 1;
    *out = find_best(self, sign, true);
    if (!*out)
        *out = find_best(self, sign, false);
    return *out ? WB_OK : fail_no_metric(self, err);
}

wb_status wb_log_best(const wb_log *log, wb_str metric, const char *mode, const wb_record **out,
                      wb_error *err) {
    return decide(&(contest){log, NULL, metric}, mode, out, err);
}

wb_status wb_log_best_of_run(const wb_log *log, wb_str run_name, wb_str metric, const char *mode,
                             const wb_record **out, wb_error *err) {
    contest self = {log, &run_name, metric};
    const wb_record *record;
    wb_str newest = {0};
    for (size_t i = 0; (record = wb_log_record(log, i)); i++) {
        if (admits(&self, record))
            return decide(&self, mode, out, err);
        newest = record->run_name.size ? record->run_name : newest;
    }
    if (!newest.size)
        return wb_fail(err, WB_ERR_LINEAGE, "there is no run '%.*s': no record belongs to any",
                       WB_SHOW(run_name));
    return wb_fail(err, WB_ERR_LINEAGE,
                   "there is no run '%.*s': the newest is '%.*s', and the log lists them all",
                   WB_SHOW(run_name), WB_SHOW(newest));
}
