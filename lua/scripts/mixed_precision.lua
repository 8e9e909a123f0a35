#!/usr/bin/env lua5.4
-- Quantizes each matrix with the smallest encoding that keeps its error under a limit.
-- Usage: mixed_precision.lua SOURCE DESTINATION [LIMIT]
-- LIMIT is the error's RMS as a share of the tensor's standard deviation: 0.05 by default.
local wb = require "weightbox"

local source, destination, limit = arg[1], arg[2], tonumber(arg[3] or 0.05)
if not (source and destination and limit) then
  io.stderr:write "usage: mixed_precision.lua SOURCE DESTINATION [LIMIT]\n"
  os.exit(2)
end

local SMALLEST_FIRST = { "q3_k", "q4_k", "q4_0", "q5_k", "q5_0", "q6_k", "q8_0" }
local SAMPLE_ROWS = 256

local function relative_error(sample, encoding)
  local trial <close> = assert(wb.quantize(sample, encoding))
  local rmse = assert(wb.diff({ t = sample }, { t = trial }))[1].rmse
  return rmse == 0 and 0 or rmse / sample:stats().std
end

local function choose(tensor)
  local dtype = wb.ENCODINGS[tensor.encoding].dtype or ""
  if tensor.ndim ~= 2 or tensor.size == 0 or not dtype:find "float" then
    return nil
  end
  local sample <close> = assert(tensor:rows(1, math.min(tensor.shape[1], SAMPLE_ROWS)))
  for _, encoding in ipairs(SMALLEST_FIRST) do
    local fits = tensor.shape[2] % wb.ENCODINGS[encoding].block_elements == 0
    if fits and relative_error(sample, encoding) <= limit then
      return encoding
    end
  end
end

warn "@on"
local report = assert(wb.convert(source, destination, { encoding = choose }))
for _, row in ipairs(report.tensors) do
  print(("%-8s -> %-8s %q"):format(row.source_encoding, row.encoding, row.name))
end
print(("%d bytes"):format(report.nbytes))
