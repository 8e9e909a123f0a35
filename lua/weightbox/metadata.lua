-- Metadata values in both directions, and the read-only tables that hold them.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local json = require "weightbox.json"

local metadata = { null = json.null }

local PACKING = {
  u8 = "<I1", i8 = "<i1", u16 = "<I2", i16 = "<i2", u32 = "<I4", i32 = "<i4",
  u64 = "<I8", i64 = "<i8", f32 = "<f", f64 = "<d", string = "<s8",
}
local CODES = {
  u8 = 0, i8 = 1, u16 = 2, i16 = 3, u32 = 4, i32 = 5, f32 = 6, bool = 7,
  string = 8, array = 9, u64 = 10, i64 = 11, f64 = 12,
}
local MAX_DEPTH = 16

-- A value in its stored form: the fields of a wb_value.
local Stored = { __name = "weightbox.typed" }

-- The model and the name of the table behind each proxy.
local sources = setmetatable({}, { __mode = "k" })

local encode

local function plain_type(value)
  local names = { integer = "i64", float = "f64", string = "string", boolean = "bool", table = "array" }
  return value ~= json.null and names[math.type(value) or type(value)] or nil
end

local function common_type(list)
  local common = plain_type(list[1] == nil and 0 or list[1])
  for _, item in ipairs(list) do
    local own = plain_type(item)
    if own ~= common then
      if not (math.type(item) and (common == "i64" or common == "f64")) then
        return nil
      end
      common = "f64"
    end
  end
  return common
end

local function pack(kind, value, depth)
  if kind == "bool" then
    return value and "\1" or "\0"
  elseif kind == "array" then
    local inner = encode(value, depth + 1)
    return inner.type == "array" and ("<I4I8"):pack(CODES[inner.item_type], inner.count) .. inner.data
  end
  assert(kind ~= "u64" or value >= 0, "a u64 cannot be negative")
  return assert(PACKING[kind], "unknown value type"):pack(value)
end

local function array(kind, list, depth)
  local parts = {}
  for i, item in ipairs(list) do
    parts[i] = pack(kind, item, depth)
    if not parts[i] then
      return nil
    end
  end
  return { type = "array", item_type = kind, count = #list, data = table.concat(parts) }
end

local function scalar(kind, value)
  if kind == "string" or kind == "bytes" then
    return { type = kind, data = value }
  elseif kind == "json" then
    return { type = kind, data = json.encode(value) }
  end
  return { type = kind, bits = ("<i8"):unpack(pack(kind, value) .. ("\0"):rep(8)) }
end

function encode(value, depth)
  if getmetatable(value) == Stored then
    return value
  end
  local kind = plain_type(value)
  local stored
  if kind == "array" and depth < MAX_DEPTH and json.is_list(value) and common_type(value) then
    stored = array(common_type(value), value, depth)
  elseif kind and kind ~= "array" then
    stored = scalar(kind, value)
  end
  stored = stored or scalar("json", value)
  stored.untyped = stored.type == "array" or math.type(value) ~= nil
  return stored
end

--- A value with a stated type, such as "u32", "bytes" or "json". A list becomes an array of it.
function metadata.typed(kind, value)
  local is_array = type(value) == "table" and kind ~= "json"
  return setmetatable(is_array and array(kind, value, 1) or scalar(kind, value), Stored)
end

--- The core's form of any value.
function metadata.stored(value)
  return encode(value, 1)
end

--- The inverse. `key` is for a message.
function metadata.decoded(stored, key)
  local value = core.value_decode(stored)
  if stored.type == "json" then
    return json.decode_stored(value, "the value of " .. key)
  end
  return value
end

--- A read-only table over a model's "metadata", "header" or "files". Values are decoded on access,
-- and `pairs` gives them in stored order.
function metadata.proxy(handle, name)
  local decoded = {}
  local function get(_, key)
    if decoded[key] == nil and type(key) == "string" then
      local value, kind = core.model_lookup(handle, name, key)
      if kind == "json" then
        value = json.decode_stored(value, "the value of " .. key)
      end
      decoded[key] = value
    end
    return decoded[key]
  end
  local proxy = setmetatable({}, {
    __index = get,
    __newindex = function()
      error("a model's " .. name .. " is read-only: see set_metadata", 2)
    end,
    __len = function()
      return #core.model_keys(handle, name)
    end,
    __pairs = function()
      local keys, at = core.model_keys(handle, name), 0
      return function()
        at = at + 1
        return keys[at], get(nil, keys[at])
      end
    end,
  })
  sources[proxy] = { handle, name }
  return proxy
end

--- A list of {key, stored value}. A model's own table keeps its order and its types.
function metadata.entries(values)
  local entries, source = {}, sources[values]
  local keys = source and core.model_keys(source[1], source[2]) or arguments.sorted_keys(values, "metadata")
  for i, key in ipairs(keys) do
    entries[i] = { key, source and core.model_lookup(source[1], source[2], key, true) or encode(values[key], 1) }
  end
  return entries
end

return metadata
