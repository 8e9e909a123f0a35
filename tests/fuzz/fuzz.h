/* What the fuzz targets share. Each runs under libFuzzer, or under replay.c without it. */
#ifndef WB_TESTS_FUZZ_H
#define WB_TESTS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "formats/format.h"

/* Aborts, so that libFuzzer keeps the input. */
#define REQUIRE(condition)                                                  \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                        \
        }                                                                   \
    } while (0)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Counts the inputs that passed the parser. */
extern size_t accepted_inputs;

/* Whether a call succeeded. A failure must carry its status and a printable message. */
bool succeeded(wb_status status, const wb_error *err);
/* Reads every byte, so that AddressSanitizer checks the range. */
void touch(wb_str bytes);
/* Walks a report and frees it. */
void consume_report(wb_report *report);

typedef enum scratch_file { SCRATCH_INPUT, SCRATCH_OUTPUT } scratch_file;

const char *scratch_path(scratch_file which);
/* Writes the bytes to SCRATCH_INPUT, and gives its path. */
const char *input_file(const uint8_t *data, size_t size);
/* Writes a file of that name beside it. NULL if the name is not a plain one. */
const char *named_file(wb_arena *arena, wb_str name, wb_str bytes);
void clear_scratch(void);
/* Takes the first of a run of files. Each has its name on its first line, and a line of four equals
 * signs after its bytes. */
bool next_file(wb_str *rest, wb_str *name, wb_str *bytes);

extern const wb_run one_thread;

void explore_tensor(const wb_tensor *tensor);
/* Walks the tables and decodes part of each tensor. True if the model is small enough to stream. */
bool explore_model(const wb_model *model);
void verify_file(const char *path, const char *source);
/* Writes the model in the way that `choice` picks. If that is not refused, it must open. */
void rewrite_model(const wb_model *model, size_t choice);
/* All of these, if the path opens; false if it does not. */
bool explore_path(const char *path, const char *source, size_t choice);
/* The same, if the bytes are a file of this format. */
void explore_file(const wb_format *format, const uint8_t *data, size_t size);

#endif
