-- The operations that a generation is made of, under Python's names, and their form in the core.
local arguments = require "weightbox.arguments"
local json = require "weightbox.json"
local metadata = require "weightbox.metadata"
local reports = require "weightbox.reports"
local tensor = require "weightbox.tensor"

local operations = { constructors = {} }

-- Each kind's name in the core, then its fields after `target`, in the constructor's order.
local KINDS = {
  LowRank = { "low_rank", { "a", "b", "scale", "transposed" } },
  Rescale = { "rescale", { "magnitude", "transposed" } },
  Add = { "add", { "values", "scale" } },
  ReplaceRows = { "rows", { "values", "rows" } },
  Replace = { "replace", { "values" } },
  Delta = { "delta", { "values" } },
  Copy = { "copy", { "source" } },
  Remove = { "remove", {} },
  SetMetadata = { "metadata", { "value" } },
  SetFile = { "file", { "value" } },
}
local BY_CORE_NAME = {}

local Operation = { __name = "weightbox.Operation" }

function Operation:__tostring()
  return ("%s %s"):format(self.kind, reports.quoted(self.target))
end

-- For an operation that was read back: a copy of its value, and the stored form. While the value
-- stays as it was, appending it again keeps its exact type.
local read_values = setmetatable({}, { __mode = "k" })

local function describe(op, field)
  return ("%s for %s"):format(field, reports.quoted(op.target))
end

local function same(_, value)
  return value
end

local function operand_to_core(op, value, field)
  return tensor.handle(value, describe(op, field))
end

local function operand_from_core(_, handle)
  return tensor.wrap(handle)
end

local function scale_to_core(op, value, field)
  assert(value == nil or type(value) == "number", describe(op, field) .. " must be a number")
  return value or 1
end

local function rows_to_core(op, rows, field)
  assert(type(rows) == "table" and #rows > 0, describe(op, field) .. " must be a list of row numbers")
  local packed = {}
  for i, row in ipairs(rows) do
    assert(math.type(row) == "integer" and row >= 1, describe(op, field) .. " are integers, counted from 1")
    packed[i] = ("<i8"):pack(row - 1)
  end
  return assert(tensor.from_bytes(table.concat(packed), "int64", { #packed }))._handle
end

local function rows_from_core(_, handle)
  local bytes, rows = assert(tensor.wrap(handle):raw()), {}
  for i = 1, #bytes // 8 do
    rows[i] = ("<i8"):unpack(bytes, 8 * i - 7) + 1
  end
  return rows
end

local function is_same(a, b)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b
  end
  for key in pairs(a) do
    if b[key] == nil then
      return false
    end
  end
  for key, item in pairs(b) do
    if not is_same(a[key], item) then
      return false
    end
  end
  return true
end

local function value_to_core(op, value, field)
  local read = read_values[op]
  if read and is_same(value, read.value) then
    return read.stored
  elseif value == nil or value == metadata.null then
    return nil
  elseif op.kind == "SetFile" then
    assert(type(value) == "string", describe(op, field) .. " must be a string")
    return metadata.typed("bytes", value)
  end
  return metadata.stored(value)
end

local function value_from_core(op, stored)
  if stored then
    read_values[op] = { value = metadata.decoded(stored, op.target), stored = stored }
    return metadata.decoded(stored, op.target)
  end
end

-- Each field's name in the core, and its conversions.
local FIELDS = {
  a = { "a", operand_to_core, operand_from_core },
  b = { "b", operand_to_core, operand_from_core },
  magnitude = { "a", operand_to_core, operand_from_core },
  values = { "a", operand_to_core, operand_from_core },
  rows = { "b", rows_to_core, rows_from_core },
  scale = { "scale", scale_to_core, same },
  transposed = { "transposed", same, same },
  source = { "source", same, same },
  value = { "value", value_to_core, value_from_core },
}

for kind, row in pairs(KINDS) do
  local core_name, fields = row[1], row[2]
  BY_CORE_NAME[core_name] = kind
  operations.constructors[kind] = function(target, ...)
    assert(select("#", ...) <= #fields, kind .. " was given too many arguments")
    local op = setmetatable({ kind = kind, target = target }, Operation)
    for i, field in ipairs(fields) do
      op[field] = select(i, ...)
    end
    return op
  end
end

local function check_fields(op, fields)
  local known = { kind = true, target = true }
  for _, field in ipairs(fields) do
    known[field] = true
  end
  for field in pairs(op) do
    if not known[field] then
      local names = table.concat({ "target", table.unpack(fields) }, ", ")
      error(("%s has no field '%s': it has %s"):format(op.kind, field, names), 0)
    end
  end
end

local function to_core(op)
  local row = type(op) == "table" and KINDS[op.kind]
  if not row then
    error("an operation is made by weightbox.operations, whose kinds are "
      .. table.concat(arguments.sorted_keys(KINDS, "kinds"), ", "), 0)
  end
  assert(type(op.target) == "string", op.kind .. " needs a target, which is a name")
  check_fields(op, row[2])
  local stored = { kind = row[1], target = op.target }
  for _, field in ipairs(row[2]) do
    local core_name, convert = table.unpack(FIELDS[field])
    stored[core_name] = convert(op, op[field], field)
  end
  return stored
end

--- `caller` is for the message.
function operations.list_to_core(list, caller)
  assert(type(list) == "table" and json.is_list(list), caller .. " takes a list of operations")
  local stored = {}
  for i, op in ipairs(list) do
    stored[i] = to_core(op)
  end
  return stored
end

function operations.from_core(stored)
  local op = setmetatable({ kind = BY_CORE_NAME[stored.kind], target = stored.target }, Operation)
  for _, field in ipairs(KINDS[op.kind][2]) do
    local core_name, _, convert = table.unpack(FIELDS[field])
    op[field] = convert(op, stored[core_name])
  end
  return op
end

return operations
