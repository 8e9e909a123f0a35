-- The history of fine-tunes inside an HK file.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local checking = require "weightbox.checking"
local combining = require "weightbox.combining"
local json = require "weightbox.json"
local model = require "weightbox.model"
local operations = require "weightbox.operations"
local reports = require "weightbox.reports"
local tensor = require "weightbox.tensor"
local writing = require "weightbox.writing"

local lineage = {}

local Lineage = { __name = "weightbox.Lineage" }

local Record = { __name = "weightbox.Record" }
Record.__index = Record

local append_options = arguments.options "kind compress details on name run metrics tokenizer"
local lora_options = arguments.options "alpha transpose on name run metrics tokenizer"
local delta_options = arguments.options "compress on name run metrics tokenizer"
local combine_options = arguments.options(combining.OPTIONS .. " name")
local record_options = arguments.options "name target metrics"
local checkout_options = arguments.options("encoding " .. core.OPEN_OPTIONS)
local merge_options = arguments.options(writing.OPTIONS .. " ref")
local rollback_options = arguments.options "discard"

--- The payload's bytes.
function Record:data()
  return core.lineage_payload(self._path, model.ref(self), self.nbytes, {})
end

--- What it does to its parent. The operands are read when they are used.
function Record:operations()
  local list, message, kind = core.lineage_operations(self._path, model.ref(self), {})
  if not list then
    return nil, message, kind
  end
  for i, stored in ipairs(list) do
    list[i] = operations.from_core(stored)
  end
  return list
end

function Record.__eq(a, b)
  return a.id == b.id and a.generation == b.generation
end

function Record:__tostring()
  return ("Record %d %s %s"):format(self.generation, reports.quoted(self.name), self.kind)
end

local function as_record(self, fields, ...)
  if not fields then
    return fields, ...
  end
  fields._path = self.path
  fields.details = fields.details and json.decode_stored(fields.details, "a record's details")
  return setmetatable(fields, Record)
end

-- A record comes without a report, so all that the report says becomes warnings.
local function as_records(self, records, report, ...)
  if not records then
    return records, report, ...
  end
  for _, kind in ipairs { "notes", "fallbacks", "losses", "problems" } do
    for _, text in ipairs(report[kind]) do
      warn("weightbox: ", text)
    end
  end
  for _, fields in ipairs(records) do
    as_record(self, fields)
  end
  return records
end

local function first(records, ...)
  return records and records[1], ...
end

--- Opens the history of an HK file. It holds no lock and no descriptor, so there is no `close`.
function lineage.open(path)
  local base <close>, message, kind = model.open(path)
  if not base then
    return nil, message, kind
  end
  local records, problem, problem_kind = core.lineage_log(base.path, model.ref "base", {})
  if not records then
    return nil, problem, problem_kind
  end
  return setmetatable({ path = base.path }, Lineage)
end

--- `head` is the current record, or nil at the base.
function Lineage:__index(key)
  if key == "head" then
    return assert(as_records(self, core.lineage_log(self.path, model.ref "head", {})))[1]
  end
  return Lineage[key]
end

--- Every record, in the file's order.
function Lineage:log()
  return as_records(self, core.lineage_log(self.path, nil, {}))
end

--- The record that a ref names. For the base, nil without a message.
function Lineage:find(ref)
  assert(ref ~= nil, "find needs a ref")
  return first(as_records(self, core.lineage_log(self.path, model.ref(ref), {})))
end

--- The record with the best value of a metric. `mode` is "min" or "max", and optional for a loss.
-- `run` admits only the records with that label, and "" those without one.
function Lineage:best(metric, mode, run)
  return as_record(self, core.lineage_best(self.path, metric, mode, run, {}))
end

local function append(self, contents, options)
  local metrics = {}
  for i, name in ipairs(arguments.sorted_keys(options.metrics or {}, "metrics")) do
    metrics[i] = { name = name, value = options.metrics[name] }
  end
  options.metrics, options.on = metrics, model.ref(options.on)
  return first(as_records(self, core.lineage_append(self.path, contents, options)))
end

--- Appends one generation made of a list of weightbox.operations, which apply in order.
-- Options: kind, compress, details, on, name, run, metrics, tokenizer.
function Lineage:append(list, options)
  options = append_options(options)
  local stored = operations.list_to_core(list, "append")
  options.uncompressed = options.compress == false
  options.details = options.details ~= nil and json.encode(options.details) or nil
  return append(self, stored, options)
end

--- Appends {[tensor name] = {A, B}}, with A [r, in] and B [out, r].
-- Options: alpha, transpose, on, name, run, metrics, tokenizer (the folder that holds it).
function Lineage:append_lora(adapter, options)
  options = lora_options(options)
  if type(adapter) == "string" then
    error("the adapter must be a table of pairs: the script append_peft.lua appends PEFT's folders", 2)
  end
  local stored = {}
  for i, target in ipairs(arguments.sorted_keys(adapter, "the adapter")) do
    local pair = type(adapter[target]) == "table" and adapter[target] or {}
    stored[i] = {
      kind = "low_rank",
      target = target,
      a = tensor.handle(pair[1], ("A for %q"):format(target)),
      b = tensor.handle(pair[2], ("B for %q"):format(target)),
      alpha = options.alpha,
      transposed = options.transpose,
    }
  end
  return append(self, stored, options)
end

--- Appends new values exactly: a path or a Model is the whole model, and a table is part of it.
-- Options: compress, on, name, run, metrics, tokenizer.
function Lineage:append_delta(weights, options)
  options = delta_options(options)
  options.kind, options.uncompressed = "delta_patch", options.compress == false
  if type(weights) == "string" or model.is_model(weights) then
    local whole <close>, message, kind = model.from(weights)
    if not whole then
      return nil, message, kind
    end
    if whole.metadata["general.type"] == "adapter" or whole.files["adapter_config.json"] then
      error(("%s is an adapter, not a model: append its pairs with append_lora"):format(whole.path), 2)
    end
    return append(self, whole._handle, options)
  end
  local part <close> = model.assemble(weights)
  options.partial = true
  return append(self, part._handle, options)
end

--- Appends opaque bytes as any of HK's six kinds. Options: name, target, metrics.
function Lineage:append_record(kind, data, options)
  options = record_options(options)
  assert(type(kind) == "string" and type(data) == "string", "a record's kind and data are strings")
  options.kind = kind
  return append(self, data, options)
end

--- Appends a combination of a list of generations. A sum of LoRAs on one parent is one exact LoRA.
-- Options: name, and those of `combine`, where `base` is a ref.
function Lineage:combine(refs, options)
  options = combine_options(options)
  assert(type(refs) == "table" and json.is_list(refs), "combine takes a list of refs")
  local stored = {}
  for i, ref in ipairs(refs) do
    stored[i] = model.ref(ref)
  end
  options.metrics, options.on = {}, model.ref(options.base)
  return first(as_records(self, core.lineage_combine(self.path, stored, options)))
end

--- A lazy Model of a generation, head by default. Options: encoding, and those of `open` but `at`.
function Lineage:checkout(ref, options)
  return model.wrap(core.lineage_checkout(self.path, model.ref(ref or "head"), checkout_options(options)))
end

--- Writes a generation out as a model of its own. Options: ref, and those of `convert`.
function Lineage:merge(path, options)
  options = merge_options(options)
  options.at, options.ref = options.ref or "head", nil
  return writing.convert(self.path, path, options)
end

--- Makes a generation head. With `discard`, also cuts off every record after it.
function Lineage:rollback(ref, options)
  assert(ref ~= nil, "rollback needs a ref")
  return reports.report(core.lineage_rollback(self.path, model.ref(ref), rollback_options(options)))
end

--- Removes records, by replacing the file atomically.
function Lineage:drop(...)
  local refs = table.pack(...)
  for i = 1, refs.n do
    refs[i] = model.ref(assert(refs[i], "drop needs refs, not nil"))
  end
  return reports.report(core.lineage_drop(self.path, refs, {}))
end

function Lineage:verify(options)
  return checking.verify(self.path, options)
end

--- Takes out a torn tail and damaged records, and saves their bytes in the report's `paths`.
function Lineage:repair(options)
  return reports.report(core.lineage_repair(self.path, arguments.run(options)))
end

return lineage
