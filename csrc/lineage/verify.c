/* wb_verify lives in this layer, since checking an HK file includes checking its history. */
#include "ops/verify.h"

wb_status wb_verify(const char *path, const wb_verify_options *options, wb_report **report,
                    wb_error *err) {
    wb_report *found;
    wb_model *model;
    WB_TRY(wb_report_new(&found, err));
    wb_status status = wb_verify_base(path, options, found, &model, err);
    wb_model_release(model);
    return wb_report_finish(found, status, report, err);
}
