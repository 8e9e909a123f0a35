/* Finding a history's records by number, name or id, without a pass over them for each. */
#ifndef WB_LINEAGE_REFS_H
#define WB_LINEAGE_REFS_H

#include "lineage/history.h"

/* For a history that has been scanned. */
WB_CHECKED wb_status wb_refs_new(wb_history *history, wb_error *err);
void wb_refs_free(struct wb_refs *refs);

#endif
