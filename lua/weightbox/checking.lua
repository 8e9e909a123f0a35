-- Checking a file, and comparing two models.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local model = require "weightbox.model"
local reports = require "weightbox.reports"
local tensor = require "weightbox.tensor"

local checking = {}

local verify_options = arguments.options "source strict"

--- Gives {ok = true, notes}; or nil, the problems as one message, and the list of them.
-- Options: source, strict.
function checking.verify(path, options)
  local report, message = core.verify(path, verify_options(options))
  if not report then
    return nil, message, { message }
  elseif #report.problems > 0 then
    return nil, table.concat(report.problems, "\n"), report.problems
  end
  return reports.verification { ok = true, problems = report.problems, notes = report.notes }
end

local function names_in_either(first, second)
  local names = first:names()
  for _, name in ipairs(second:names()) do
    if not core.model_has(first._handle, name) then
      names[#names + 1] = name
    end
  end
  return names
end

local function find(source, name)
  return core.model_has(source._handle, name) and core.model_get(source._handle, name) or nil
end

local function compare_lined_up(first, second, options)
  local rows = { equal = true }
  for i, name in ipairs(names_in_either(first, second)) do
    local a <close> = find(first, name)
    local b <close> = find(second, name)
    local row, message, kind = core.tensor_diff(a, b, options)
    if not row then
      return nil, message, kind
    end
    row.name = name
    rows[i], rows.equal = row, rows.equal and row.status == "equal"
  end
  return rows
end

local function delta_lined_up(first, second, name)
  if core.model_has(first._handle, name) ~= core.model_has(second._handle, name) then
    error(("tensor %s has no delta: only one side has it"):format(reports.quoted(name)), 0)
  end
  local a <close>, message, kind = core.model_get(first._handle, name)
  if not a then
    return nil, message, kind
  end
  local b <close> = find(second, name)
  return tensor.wrap(core.tensor_delta(a, b, {}))
end

-- A model in an unknown scheme can still be compared as it is stored.
local function values_of(source)
  local stored <close>, message, kind = model.from(source)
  if not stored then
    return nil, message, kind
  end
  local unpacked, refusal, why = stored:unpack()
  if why == "UnsupportedError" then
    return model.from(stored)
  end
  return unpacked, refusal, why
end

local function line_up(a, b, use, argument)
  local first_handle, second_handle, kind = core.model_line_up(a._handle, b._handle)
  if not first_handle then
    return nil, second_handle, kind
  end
  local first <close> = model.wrap(first_handle)
  local second <close> = model.wrap(second_handle)
  return use(first, second, argument)
end

-- Calls `use` with the two under one set of names, and closes what it opened.
local function with_sides(a, b, use, argument)
  local first <close>, message, kind = values_of(a)
  if not first then
    return nil, message, kind
  end
  local second <close>, second_message, second_kind = values_of(b)
  if not second then
    return nil, second_message, second_kind
  end
  return line_up(first, second, use, argument)
end

local function label(source, default)
  if model.is_record(source) then
    local name = source.name ~= "" and (" (%s)"):format(source.name) or ""
    return ("%s at generation %d%s"):format(source._path, source.generation, name)
  end
  return type(source) == "string" and source or model.is_model(source) and source.path or default
end

--- Compares two tensors, or two models: each a path, a Model, a record or a table of tensors. Gives a
-- list of {name, status, relative_error, max_error, rmse, cosine}, whose `equal` says whether nothing
-- differs. The names are the first model's, so a GGUF and its folder can be compared.
function checking.diff(a, b, options)
  local sides = { label(a, "a"), label(b, "b") }
  if tensor.is_tensor(a) ~= tensor.is_tensor(b) then
    error("diff takes two models or two tensors, not one of each", 2)
  elseif tensor.is_tensor(a) then
    local name = a.name ~= "" and a.name or "tensor"
    a, b = { [name] = a }, { [name] = b }
  end
  local rows, message, kind = with_sides(a, b, compare_lined_up, arguments.run(options))
  if not rows then
    return nil, message, kind
  end
  return reports.diff(rows, sides, function(_, name)
    assert(name or #rows == 1, "delta needs a tensor's name")
    return with_sides(a, b, delta_lined_up, name or rows[1].name)
  end)
end

return checking
