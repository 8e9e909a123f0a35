/* One pass over every record: what verify reports, and what drop and repair decide by. */
#ifndef WB_LINEAGE_AUDIT_H
#define WB_LINEAGE_AUDIT_H

#include "lineage/history.h"

typedef struct wb_finding {
    wb_sums sums;
    char id[WB_DIGEST_HEX], base[WB_DIGEST_HEX]; /* empty without a manifest */
    size_t parent;                               /* a position, or WB_ABSENT */
    bool too_new;                                /* its payload has a version that we lack */
    bool damaged;                                /* it fails its own checksums */
    bool unusable; /* an ancestor or a borrowed value is damaged or missing */
    bool borrows;  /* some of its shared values lie in other records */
    bool linked;   /* its hashes of the record before it hold */
    bool marked;   /* for the caller's use */
} wb_finding;

/* One finding for each record, to be freed with free even on failure. `report` may be NULL. */
WB_CHECKED wb_status wb_history_audit(const wb_history *history, wb_report *report,
                                      wb_finding **out, wb_error *err);

#endif
