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

-- The matrices that one encoding for the whole model would apply to. For llama.cpp, that leaves out
-- those that it cannot run quantized, such as routers and position embeddings.
local function find_candidates()
  local plan = assert(wb.convert(source, destination, { names = "auto", encoding = "q8_0", dry_run = true }))
  local candidates = {}
  for _, row in ipairs(plan.tensors) do
    candidates[row.name] = row.encoding == "q8_0" and wb.ENCODINGS[row.source_encoding].dtype
  end
  return candidates
end

local candidates = find_candidates()

local function choose(tensor)
  if not candidates[tensor.name] or tensor.size == 0 then
    return nil
  end
  local row_length = tensor.shape[tensor.ndim]
  local sample <close> = assert(tensor:elements(1, math.min(tensor.size, SAMPLE_ROWS * row_length)))
  for _, encoding in ipairs(SMALLEST_FIRST) do
    local fits = row_length % wb.ENCODINGS[encoding].block_elements == 0
    if fits and relative_error(sample, encoding) <= limit then
      return encoding
    end
  end
end

warn "@on"
local report = assert(wb.convert(source, destination, { names = "auto", encoding = choose }))
for _, row in ipairs(report.tensors) do
  print(("%-8s -> %-8s %q"):format(row.source_encoding, row.encoding, row.name))
end
print(("%d bytes"):format(report.nbytes))
