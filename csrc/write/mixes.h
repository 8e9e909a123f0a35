/* llama-quantize's named mixes of encodings. */
#ifndef WB_WRITE_MIXES_H
#define WB_WRITE_MIXES_H

#include "write/choose.h"

/* NULL if the name, in any letter case, is no mix's. */
const wb_mix *wb_mix_find(const char *name);
uint32_t wb_mix_file_type(const wb_mix *mix);

#endif
