/* What a GGUF made from a folder keeps, under the key hf.tensors, to give that folder's tensors
 * back: whether their names lacked the root, their forms, the encodings that were widened to f32,
 * and the buffers that llama.cpp would reject. */
#ifndef WB_ARCH_PROVENANCE_H
#define WB_ARCH_PROVENANCE_H

#include "arch/arrange.h"

#define WB_PROVENANCE_KEY WB_HF_PREFIX "tensors"

typedef struct wb_provenance {
    bool rootless;
    const wb_json *forms;
    wb_json *widened; /* the former encoding, by GGUF name */
    wb_json *buffers;
} wb_provenance;

wb_provenance wb_provenance_new(wb_converter *converter);
/* Keeps a buffer, if it is small or can be computed again. */
bool wb_provenance_add_buffer(wb_converter *converter, wb_provenance *self,
                              const wb_tensor *buffer);
/* Also stores the folder's config and generation config. */
void wb_provenance_store(wb_converter *converter, const wb_provenance *self, const wb_model *from,
                         wb_model *to);

/* Empty for a GGUF from elsewhere. */
wb_fields wb_provenance_of(wb_converter *converter, const wb_model *model);
/* A tensor in the encoding that it was widened from, unless it has since taken values that need
 * f32. `how` is what arranged it. */
const wb_tensor *wb_provenance_narrow(wb_converter *converter, wb_fields provenance,
                                      const wb_placed *placed, const wb_stepping *how);
void wb_provenance_restore_buffers(wb_converter *converter, wb_fields provenance, wb_model *to);

#endif
