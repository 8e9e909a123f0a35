#!/usr/bin/env lua5.4
-- Keeps the best checkpoints of each run in an HK file's history, makes the very best head, and drops the rest.
-- Usage: keep_best.lua FILE [METRIC [min|max [COUNT]]]
local wb = require "weightbox"

local path, metric, mode, count = arg[1], arg[2] or "loss", arg[3], math.tointeger(arg[4] or 3)
if not (path and count and count > 0) then
  io.stderr:write "usage: keep_best.lua FILE [METRIC [min|max [COUNT]]]\n"
  os.exit(2)
end

local history = assert(wb.lineage(path))
local best = assert(history:best(metric, mode))
local log = assert(history:log())

local function distance(record)
  local gap = math.abs(record.metrics[metric] - best.metrics[metric])
  return gap == gap and gap or math.huge -- a run that diverged to NaN comes last
end

local ranked = {}
for _, record in ipairs(log) do
  if record.metrics[metric] and not record.foreign then
    ranked[#ranked + 1] = record
  end
end
table.sort(ranked, function(a, b)
  return distance(a) < distance(b) or (distance(a) == distance(b) and a.generation < b.generation)
end)

local unwanted, seen = {}, {}
for _, record in ipairs(ranked) do
  local run = record.run or ""
  seen[run] = (seen[run] or 0) + 1
  unwanted[record.generation] = seen[run] > count
end

-- Children come after their parents, so one pass backwards spares all that a survivor stands on.
local dropped = {}
for i = #log, 1, -1 do
  if unwanted[log[i].generation] then
    dropped[#dropped + 1] = log[i]
  elseif log[i].parent then
    unwanted[log[i].parent] = nil
  end
end

assert(history:rollback(best))
if #dropped > 0 then
  assert(history:drop(table.unpack(dropped)))
end
print(("head is generation %d (%s %g); dropped %d"):format(best.generation, metric, best.metrics[metric], #dropped))
