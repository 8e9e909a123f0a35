-- A model: named tensors with their metadata.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local metadata = require "weightbox.metadata"
local operations = require "weightbox.operations"
local reports = require "weightbox.reports"
local tensor = require "weightbox.tensor"

local model = {}

local Model = { __name = "weightbox.Model" }

local apply_options = arguments.options "tokenizer encoding names unpack architecture"
local open_options = arguments.options("at " .. core.OPEN_OPTIONS)

-- A model that came from no file lacks these fields, which must not give a tensor instead.
local OPTIONAL_FIELDS = { format = true, path = true }

--- Any name that is not a member's gives the tensor of that name, or nil.
function Model:__index(key)
  if key == "fingerprint" then
    return assert(core.model_fingerprint(self._handle, {}))
  elseif Model[key] or OPTIONAL_FIELDS[key] or type(key) ~= "string" then
    return Model[key]
  end
  return core.model_has(self._handle, key) and self:tensor(key) or nil
end

--- A Model over a handle from the core. A failure passes through.
function model.wrap(handle, ...)
  if not handle then
    return handle, ...
  end
  local _, format, path = core.model_describe(handle)
  local self = { _handle = handle, format = format, path = path }
  for _, name in ipairs { "metadata", "header", "files" } do
    self[name] = metadata.proxy(handle, name)
  end
  return setmetatable(self, Model)
end

function model.is_model(value)
  return getmetatable(value) == Model
end

--- The tensor of that name; or nil, and a message that suggests near names.
function Model:tensor(name)
  return tensor.wrap(core.model_get(self._handle, name))
end

--- The tensors' names in stored order, or those that match a glob.
function Model:names(pattern)
  return core.model_names(self._handle, pattern)
end

--- An iterator over the same tensors.
function Model:tensors(pattern)
  local names, at = self:names(pattern), 0
  return function()
    at = at + 1
    return names[at] and self:tensor(names[at])
  end
end

--- A model of the tensors that match any of the globs, with the same metadata.
function Model:select(pattern, ...)
  local matches = {}
  for _, glob in ipairs { pattern or "*", ... } do
    for _, name in ipairs(self:names(glob)) do
      matches[name] = true
    end
  end
  local subset = core.model_new(self._handle)
  for _, name in ipairs(self:names()) do
    if matches[name] then
      local member <close> = core.model_get(self._handle, name)
      core.model_add(subset, name, member)
    end
  end
  return model.wrap(subset)
end

local function renamings_of(renaming, names)
  local new_name, list = renaming, {}
  if type(renaming) ~= "function" then
    names = arguments.sorted_keys(renaming, "the renaming")
    new_name = function(name)
      return renaming[name]
    end
  end
  for _, from in ipairs(names) do
    local to = new_name(from)
    if to then
      list[#list + 1] = { from = from, to = to }
    end
  end
  return list
end

--- A lazy model with new names, from a table by old name or a function. nil keeps a name.
--- Packed weights are unpacked first, so that none is parted from its scales.
function Model:rename(renaming)
  local unpacked <close>, message, kind = self:unpack()
  if not unpacked then
    return nil, message, kind
  end
  return model.wrap(core.model_rename(unpacked._handle, renamings_of(renaming, unpacked:names()), {}))
end

--- A lazy model in which each packed weight, such as FP8 or GPTQ, is one tensor.
function Model:unpack()
  return model.wrap(core.model_unpack(self._handle, {}))
end

--- A lazy model after a list of weightbox.operations, as if they were appended and checked out.
-- Options: tokenizer, encoding, names, unpack, architecture.
function Model:apply(list, options)
  local stored = operations.list_to_core(list, "apply")
  local handle, report, kind = core.model_apply(self._handle, stored, apply_options(options))
  if not handle then
    return nil, report, kind
  end
  for _, loss in ipairs(report.losses) do
    warn("weightbox: ", loss)
  end
  return model.wrap(handle)
end

--- Each tensor's stats, by name.
function Model:stats(options)
  local all = {}
  for member in self:tensors() do
    local stats, message, kind = member:stats(options)
    if not stats then
      return nil, message, kind
    end
    all[member.name] = stats
  end
  return all
end

--- The k values that are furthest from their own tensor's mean. Packed weights are unpacked first.
function Model:outliers(k, options)
  local unpacked <close>, message, kind = self:unpack()
  if not unpacked then
    return nil, message, kind
  end
  local all = {}
  for member in unpacked:tensors() do
    local found, problem, problem_kind = member:outliers(k, options)
    if not found then
      return nil, problem, problem_kind
    end
    table.move(found, 1, #found, #all + 1, all)
  end
  return reports.outliers(table.move(reports.largest_first(all, "sigmas"), 1, k or 20, 1, {}))
end

--- How a metadata value is stored, such as "u32" or "array[string]".
function Model:metadata_type(key)
  local stored, kind = core.model_lookup(self._handle, "metadata", key, true)
  return kind == "array" and "array[" .. stored.item_type .. "]" or kind
end

--- Tensors and arrays that were taken from the model stay valid.
function Model:close()
  core.close(self._handle)
end

Model.__close = Model.close

function Model:__len()
  return (core.model_describe(self._handle))
end

function Model:__tostring()
  return ("Model %q %s"):format(self.path or "", self.format or "in memory")
end

--- The core's form of a generation number, a record, a name, "base" or "head".
function model.ref(ref)
  if ref == nil or type(ref) == "string" then
    return { text = ref }
  elseif math.type(ref) == "integer" then
    return { generation = ref }
  elseif type(ref) == "table" and ref.id and ref.generation then
    return { generation = ref.generation, text = ref.id }
  end
  error("a ref is a generation number, a record, a name, 'base' or 'head'", 0)
end

--- Opens a file, any shard, an index or a Hugging Face folder.
-- Options: at, and those in core.OPEN_OPTIONS, such as verify and mmap.
function model.open(path, options)
  options = open_options(options)
  if type(path) == "string" and path:find "^hf://" then
    local advice = "fetch it with `hf download`, and pass the path that it prints"
    return nil, ("%s: Lua does not read from the Hub: %s"):format(path, advice), "UnsupportedError"
  end
  if options.at ~= nil then
    return model.wrap(core.lineage_checkout(path, model.ref(options.at), options))
  end
  return model.wrap(core.model_open(path, options))
end

--- A new model of a table of tensors and arrays, in the order of their names; or of a Model's.
function model.assemble(tensors)
  if model.is_model(tensors) then
    return tensors:select "*"
  end
  local handle = core.model_new()
  for _, name in ipairs(arguments.sorted_keys(tensors, "tensors")) do
    core.model_add(handle, name, tensor.handle(tensors[name], ("tensor %q"):format(name)))
  end
  return model.wrap(handle)
end

function model.is_record(value)
  return type(value) == "table" and type(rawget(value, "_path")) == "string"
end

--- A model that the caller must close, from a path, a Model, a record or a table of tensors.
function model.from(source, at)
  if type(source) == "string" then
    return model.open(source, { at = at })
  end
  assert(at == nil, "at applies to a path: check the generation out, and pass that model")
  if model.is_record(source) then
    return model.open(source._path, { at = source })
  end
  return model.assemble(source)
end

return model
