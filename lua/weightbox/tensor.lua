-- Tensors, and the arrays that they decode to.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local reports = require "weightbox.reports"

local tensor = {}

local Tensor = { __name = "weightbox.Tensor" }
Tensor.__index = Tensor

local decode_options = arguments.options "dtype out"
local quantize_options = arguments.options "residual prune importance"
local stats_options = arguments.options "bins"

--- A Tensor over a handle from the core. A failure passes through.
function tensor.wrap(handle, ...)
  if not handle then
    return handle, ...
  end
  local self = core.tensor_describe(handle)
  self._handle = handle
  self.role = core.role(self.name)
  return setmetatable(self, Tensor)
end

--- Whether it is a Tensor or an array.
function tensor.is_tensor(value)
  return getmetatable(value) == Tensor or type(value) == "userdata"
end

--- What the core takes for a Tensor or an array.
function tensor.handle(value, what)
  if getmetatable(value) == Tensor then
    return value._handle
  elseif type(value) ~= "userdata" then
    error(("%s must be a weightbox tensor or array, not %s"):format(what, type(value)), 0)
  end
  return value
end

local function decode(self, first, shape, options)
  options = decode_options(type(options) == "string" and { dtype = options } or options)
  return core.array_decode(tensor.handle(self, "self"), first, shape, options.dtype or "f32", options.out, options)
end

local function check_range(first, last, size, unit)
  if math.type(first) ~= "integer" or math.type(last) ~= "integer" or first < 1 or last > size or last < first - 1 then
    error(("%s %s to %s are out of range: there are %d"):format(unit, first, last, size), 3)
  end
end

--- All the values, as an array. Options: dtype, out.
function Tensor:dequantize(options)
  return decode(self, 0, self.shape, options)
end

--- Entries `first` to `last` of the first axis, counted from 1. Only they are decoded.
function Tensor:rows(first, last, options)
  local shape = table.move(self.shape, 1, self.ndim, 1, {})
  local count = shape[1] or 0
  last = last or first
  check_range(first, last, count, "rows")
  shape[1] = last - first + 1
  return decode(self, (first - 1) * (self.size // math.max(count, 1)), shape, options)
end

--- Elements `first` to `last` of the flattened tensor, counted from 1.
function Tensor:elements(first, last, options)
  last = last or first
  check_range(first, last, self.size, "elements")
  return decode(self, first - 1, { last - first + 1 }, options)
end

--- A lazy tensor of the listed entries of the first axis, counted from 1. Blocks move undecoded.
function Tensor:take(rows)
  for _, row in ipairs(rows) do
    check_range(row, row, self.shape[1] or 0, "rows")
  end
  return tensor.wrap(core.tensor_take(tensor.handle(self, "self"), rows, {}))
end

--- A lazy transposition of a matrix. A dense one keeps its type, and any other becomes f32.
function Tensor:transpose()
  return tensor.wrap(core.tensor_transpose(tensor.handle(self, "self"), {}))
end

--- A lazy tensor of that shape. Blocks stay as they are if the new rows hold whole ones.
function Tensor:reshape(shape)
  return tensor.wrap(core.tensor_reshape(tensor.handle(self, "self"), shape, {}))
end

local function stream_reader(stream)
  return function(self, first, last)
    first = first or 1
    return core.tensor_raw(tensor.handle(self, "self"), stream, first - 1, last and last - first + 1, {})
  end
end

--- The stored bytes as a string, or bytes `first` to `last` of them.
Tensor.raw = stream_reader "data"
Tensor.raw_scales = stream_reader "scales"
Tensor.raw_residual = stream_reader "residual"

--- Range, moments, counts and a histogram. Options: bins.
function Tensor:stats(options)
  options = stats_options(options)
  local stats, message, kind = core.tensor_stats(tensor.handle(self, "self"), options.bins or 64, options)
  if not stats then
    return nil, message, kind
  end
  stats.zeros = stats.zero_count / math.max(stats.count, 1)
  return stats
end

--- {rms, peak, mean}: lists with an entry for each index along an axis, which is counted from 1.
function Tensor:profile(axis, options)
  return core.tensor_profile(tensor.handle(self, "self"), axis, arguments.run(options))
end

--- The k values furthest from the mean, after any NaN and infinities: {name, index, value, sigmas}.
function Tensor:outliers(k, options)
  return reports.outliers(core.tensor_outliers(tensor.handle(self, "self"), k or 20, arguments.run(options)))
end

function Tensor:close()
  core.close(tensor.handle(self, "self"))
end

Tensor.__close = Tensor.close

function Tensor:__tostring()
  return ("Tensor %q %s [%s]"):format(self.name, self.encoding, table.concat(self.shape, ", "))
end

-- An array has a tensor's fields and methods, and these.
local Array = { tostring = Tensor.raw }

function Array:totable()
  return table.move(self, 1, #self, 1, {})
end

local array_metatable = core.array_define(function(self, key)
  if key == "dtype" then
    return core.ENCODINGS[self.encoding].dtype
  end
  return Array[key] or Tensor[key] or core.tensor_describe(self)[key]
end)

function array_metatable:__pairs()
  return function(_, at)
    if at < #self then
      return at + 1, self[at + 1]
    end
  end, self, 0
end

function array_metatable:__tostring()
  return ("Array %s [%s]"):format(self.dtype, table.concat(self.shape, ", "))
end

--- A float32 array from a flat list of numbers, or one number for every element.
function tensor.array(values, shape)
  return core.array_new(values, shape or { #values })
end

--- A tensor over a copy of stored bytes.
function tensor.from_bytes(data, encoding, shape)
  return tensor.wrap(core.tensor_from_bytes(data, encoding, shape, {}))
end

--- Joins a list of tensors or arrays lazily along an axis, counted from 1: by default the first.
function tensor.concat(tensors, axis)
  local handles = {}
  for i, member in ipairs(tensors) do
    handles[i] = tensor.handle(member, ("item %d"):format(i))
  end
  return tensor.wrap(core.tensor_concat(handles, axis or 1, {}))
end

--- Encodes an array or a tensor. Options: residual, prune, importance.
function tensor.quantize(values, encoding, options)
  options = quantize_options(options)
  local importance = options.importance and tensor.handle(options.importance, "importance")
  return tensor.wrap(core.tensor_quantize(tensor.handle(values, "the input"), encoding, options, importance))
end

return tensor
