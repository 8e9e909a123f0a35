/* Changing an HK file where it lies: the header fields that an edit needs, and its guards. */
#ifndef WB_FORMATS_HK_EDIT_H
#define WB_FORMATS_HK_EDIT_H

#include "model/report.h"
#include "os/file.h"

enum { WB_HK_HEADER_SIZE = 128 };

typedef struct wb_hk_state {
    uint8_t header[WB_HK_HEADER_SIZE];
    uint64_t file_size;
    uint64_t appendix_offset; /* 0 if there is none; never past the end of the file */
    bool sealed;
} wb_hk_state;

/* WB_ERR_FORMAT if the file is not HK. */
WB_CHECKED wb_status wb_hk_read_state(const wb_file *file, wb_hk_state *out, wb_error *err);

typedef enum wb_hk_history {
    WB_HK_NOT_HK,
    WB_HK_NO_HISTORY,
    WB_HK_HISTORY,
    WB_HK_UNREADABLE /* it is HK, or was until its magic was damaged, and may hold a history */
} wb_hk_history;

/* What replacing this file, which may be anything, would lose. */
WB_CHECKED wb_status wb_hk_look_for_history(const wb_file *file, wb_hk_history *out, wb_error *err);

/* Refuses while the journal of HK's own tools lies beside the file. */
WB_CHECKED wb_status wb_hk_check_journal(const char *path, wb_error *err);
/* What precedes any change in place: refuses a journal, and a seal that does not match. */
WB_CHECKED wb_status wb_hk_check_editable(const wb_file *file, const wb_hk_state *state,
                                          const wb_run *run, wb_error *err);
/* Hashes the file, and seals it in one write of the header. Does not sync. */
WB_CHECKED wb_status wb_hk_write_seal(const wb_file *file, const wb_run *run, wb_error *err);
/* Seals a file that is locked exclusively, and syncs. A seal that is there is only checked. */
WB_CHECKED wb_status wb_hk_seal(const wb_file *file, const wb_run *run, wb_error *err);
/* If the file is sealed: clears the seal, syncs, and says so in the report. */
WB_CHECKED wb_status wb_hk_clear_seal(const wb_file *file, wb_hk_state *state, wb_report *report,
                                      wb_error *err);
/* Stores the offset and its flag, 0 for none, in one write of the header. Does not sync. */
WB_CHECKED wb_status wb_hk_set_appendix(const wb_file *file, wb_hk_state *state, uint64_t offset,
                                        wb_error *err);

/* Small enough to stay in the cache between reading a piece and using it. */
enum { WB_HK_PASS_STEP = 256 << 10 };

/* Shows `take` the bytes [from, to) of a file, in order, WB_HK_PASS_STEP at a time. */
typedef wb_status wb_hk_take(void *context, wb_str bytes, wb_error *err);
WB_CHECKED wb_status wb_hk_pass_over(const wb_file *file, uint64_t from, uint64_t to,
                                     wb_hk_take *take, void *context, const wb_run *run,
                                     wb_error *err);

#endif
