/* Building the list of records that the public calls hand out. */
#ifndef WB_LINEAGE_LOG_H
#define WB_LINEAGE_LOG_H

#include "lineage/history.h"

WB_CHECKED wb_status wb_log_new(wb_log **out, wb_error *err);
/* Copies what it needs. `manifest` is NULL for a foreign record. */
WB_CHECKED wb_status wb_log_add(wb_log *log, const wb_frame *frame, const wb_manifest *manifest,
                                const char id[WB_DIGEST_HEX], bool head, wb_error *err);
/* Hands the log to `out` if `status` is WB_OK and `out` is not NULL, and otherwise frees it. */
wb_status wb_log_finish(wb_log *log, wb_status status, wb_log **out);

#endif
