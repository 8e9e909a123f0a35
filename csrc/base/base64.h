/* Base64 with the standard alphabet and padding. */
#ifndef WB_BASE_BASE64_H
#define WB_BASE_BASE64_H

#include "base/buffer.h"

/* Both append to `out`. Decoding is false for text that is not base64. */
void wb_base64_encode(wb_buffer *out, wb_str bytes);
bool wb_base64_decode(wb_buffer *out, wb_str text);

#endif
