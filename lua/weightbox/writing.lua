-- Saving tensors, converting models and editing metadata.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local metadata = require "weightbox.metadata"
local model = require "weightbox.model"
local reports = require "weightbox.reports"
local tensor = require "weightbox.tensor"

local writing = {}

writing.OPTIONS = "encoding " .. core.WRITE_OPTIONS

local save_options = arguments.options(writing.OPTIONS .. " files")
local convert_options = arguments.options(writing.OPTIONS .. " at")

local function warn_of_losses(report, ...)
  if not report then
    return report, ...
  end
  for _, loss in ipairs(report.losses) do
    warn("weightbox: ", loss)
  end
  return reports.report(report)
end

-- A table has no order, so in a map the longer, more particular patterns go first.
local function rules_of(encoding)
  local rules = {}
  if encoding[1] then
    for i, rule in ipairs(encoding) do
      rules[i] = { rule[1], rule[2] }
    end
    return rules
  end
  for rank, pattern in ipairs(arguments.sorted_keys(encoding, "encoding")) do
    if pattern ~= "rest" then
      rules[#rules + 1] = { pattern, encoding[pattern], rank = rank }
    end
  end
  table.sort(rules, function(a, b)
    return #a[1] > #b[1] or (#a[1] == #b[1] and a.rank < b.rank)
  end)
  return rules
end

-- The function runs before the core does, so an error in it has nothing to undo.
local function choices_of(source, choose)
  local choices = {}
  for i, name in ipairs(source:names()) do
    choices[i] = choose(source:tensor(name)) or false
  end
  return choices
end

local function write_given(source, path, given)
  local report, message, kind = core.write(source._handle, path, given)
  if report and given.dry_run then
    report.dry_run = true
    return reports.report(report)
  end
  return warn_of_losses(report, message, kind)
end

-- The function is to see the tensors that are written: unpacked, and under their new names.
local function write_chosen(source, path, given, choose)
  local unpacked <close>, refusal, why = source:unpack()
  if not unpacked then
    return nil, refusal, why
  end
  local written <close>, message, kind = model.wrap(core.model_for_writing(unpacked._handle, path, given))
  if not written then
    return nil, message, kind
  end
  given.names, given.pre_tokenizer = given.names and "keep", nil
  given.choices = choices_of(written, choose)
  return write_given(written, path, given)
end

local function write(source, path, options)
  local given = {}
  for name, value in pairs(options) do
    given[name] = value
  end
  if type(given.encoding) == "function" then
    given.encoding = nil
    return write_chosen(source, path, given, options.encoding)
  elseif type(given.encoding) == "table" then
    given.rules, given.encoding = rules_of(given.encoding), given.encoding.rest
  end
  return write_given(source, path, given)
end

local function furnish(target, values, files)
  for _, entry in ipairs(metadata.entries(values or {})) do
    core.model_set(target._handle, "metadata", entry[1], entry[2])
  end
  for _, name in ipairs(arguments.sorted_keys(files or {}, "files")) do
    core.model_set(target._handle, "files", name, metadata.typed("bytes", files[name]))
  end
end

--- Writes a table of tensors and arrays, or a Model, in the format of the extension.
function writing.save(path, tensors, values, options)
  options = save_options(options)
  local source <close> = model.assemble(tensors)
  furnish(source, values, options.files)
  return write(source, path, options)
end

--- Streams a model, given as a path or a Model, into another format. Gives a report.
function writing.convert(from, path, options)
  options = convert_options(options)
  local source <close>, message, kind = model.from(from, options.at)
  if not source then
    return nil, message, kind
  end
  return write(source, path, options)
end

local Writer = { __name = "weightbox.Writer" }
Writer.__index = Writer

--- Writes a model one tensor at a time. The file appears only when `close` is called.
function writing.writer(path, values, options)
  options = save_options(options)
  local self = setmetatable({ _path = path, _options = options, _model = model.assemble {} }, Writer)
  furnish(self._model, values, options.files)
  local message, kind
  self._spool, message, kind = core.spool_new(path)
  return self._spool and self, message, kind
end

function Writer:add(name, value)
  local parked <close>, message, kind = core.spool_add(self._spool, tensor.handle(value, "the value"), self._options)
  if not parked then
    return nil, message, kind
  end
  core.model_add(self._model._handle, name, parked)
  return true
end

function Writer:close()
  local _ <close> = self
  return write(self._model, self._path, self._options)
end

--- Drops what was added. Leaving a `<close>` block does this, since only `close` can report failure.
function Writer:abort()
  core.close(self._spool)
  self._model:close()
end

Writer.__close = Writer.abort

--- Sets keys, or removes those given as weightbox.null, by replacing the file atomically.
function writing.set_metadata(path, updates, options)
  local entries = metadata.entries(updates)
  for _, entry in ipairs(entries) do
    if updates[entry[1]] == metadata.null then
      entry[2] = nil
    end
  end
  return warn_of_losses(core.set_metadata(path, entries, arguments.run(options)))
end

--- Stores the SHA-256 of a whole HK file in its header.
function writing.seal(path, options)
  return core.seal(path, arguments.run(options))
end

return writing
