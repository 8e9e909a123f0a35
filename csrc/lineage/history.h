/* A model and its appendix, for the length of one call: finding records and replaying them. */
#ifndef WB_LINEAGE_HISTORY_H
#define WB_LINEAGE_HISTORY_H

#include "lineage/payload.h"
#include "lineage/state.h"
#include "os/lock.h"

typedef struct wb_history {
    const wb_run *run;
    wb_model *base;
    wb_source *holder;
    wb_file *file; /* the holder's: the first shard */
    wb_lock *lock; /* NULL once a reader has let go of it */
    wb_appendix appendix;
    struct wb_refs *refs;
    char fingerprint[WB_DIGEST_HEX]; /* empty until it is needed */
} wb_history;

/* `options` may be NULL. Always close the history. */
WB_CHECKED wb_status wb_history_open(const char *path, wb_lock_mode mode,
                                     const wb_open_options *options, const wb_run *run,
                                     wb_history *out, wb_error *err);
void wb_history_close(wb_history *history);

/* A reader may be run again, and must then start afresh. */
typedef wb_status wb_reader(wb_history *history, void *context, wb_error *err);

/* Holds the lock only to find the records, so that no append waits while payloads are hashed. If
 * records were taken out in the meantime, it reads again. */
WB_CHECKED wb_status wb_history_read(const char *path, const wb_open_options *options,
                                     const wb_run *run, wb_reader *reader, void *context,
                                     wb_error *err);

/* Throughout, a NULL frame stands for the base. */
const wb_frame *wb_history_head(const wb_history *history);
/* The newest record with this number, or the next older one than `after`, which has it; or NULL. */
const wb_frame *wb_history_numbered(const wb_history *history, int64_t generation,
                                    const wb_frame *after);
WB_CHECKED wb_status wb_history_resolve(const wb_history *history, wb_ref ref, const wb_frame **out,
                                        wb_error *err);
/* The same, but refuses a record that changes no weights. */
WB_CHECKED wb_status wb_history_resolve_weights(const wb_history *history, wb_ref ref,
                                                const wb_frame **out, wb_error *err);

/* The id of a record without a manifest that can be read: a hash of all that `drop` leaves alone.
 */
WB_CHECKED wb_status wb_foreign_id(const wb_history *history, const wb_frame *frame,
                                   char out[WB_DIGEST_HEX], wb_error *err);
/* Opens the payload and gives the id. One that is damaged or too new passes for foreign, and the
 * report hears of it. */
WB_CHECKED wb_status wb_history_identify(const wb_history *history, const wb_frame *frame,
                                         wb_payload *payload, char id[WB_DIGEST_HEX],
                                         wb_report *report, wb_error *err);

/* Fills in `fingerprint`. It reads the base only if the file has no checksums of ours. */
WB_CHECKED wb_status wb_history_fingerprint(wb_history *history, wb_error *err);

/* A generation's model, with the generation's own payload and steps. Zero-initialise it. */
typedef struct wb_replay {
    wb_state state;
    wb_payload payload;
    wb_step *steps;
} wb_replay;

WB_CHECKED wb_status wb_history_replay(wb_history *history, const wb_frame *frame, wb_replay *out,
                                       wb_error *err);
/* Applies one record on its parent's state, and takes over its payload. Needs the fingerprint. */
WB_CHECKED wb_status wb_history_apply(const wb_history *history, const wb_frame *frame,
                                      wb_payload *payload, wb_replay *replay, wb_error *err);
void wb_replay_free(wb_replay *replay);

#endif
