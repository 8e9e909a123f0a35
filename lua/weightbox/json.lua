-- JSON metadata values as Lua tables.
local arguments = require "weightbox.arguments"

local json = {}

local MAX_DEPTH = 64

--- JSON's null, which a table cannot hold as nil.
json.null = setmetatable({}, {
  __tostring = function()
    return "null"
  end,
})

function json.is_list(value)
  local count = 0
  for _ in pairs(value) do
    count = count + 1
  end
  return count == #value
end

local function quote(text)
  local escaped = text:gsub('[\0-\31"\\]', function(character)
    return ("\\u%04x"):format(character:byte())
  end)
  return '"' .. escaped .. '"'
end

local function number_text(number)
  if math.type(number) == "integer" then
    return ("%d"):format(number)
  end
  assert(number == number and math.abs(number) ~= math.huge, "JSON cannot hold NaN or infinity")
  local text = ("%.15g"):format(number)
  text = (tonumber(text) == number and text or ("%.17g"):format(number)):gsub(",", ".")
  return text:find "[.e]" and text or text .. ".0"
end

function json.encode(value, depth)
  depth = depth or 1
  assert(depth <= MAX_DEPTH, "a metadata value is nested too deeply, or holds itself")
  if type(value) == "string" then
    return quote(value)
  elseif type(value) == "number" then
    return number_text(value)
  elseif type(value) == "boolean" or value == json.null then
    return tostring(value)
  end
  assert(type(value) == "table", "metadata cannot hold a " .. type(value))
  local parts = {}
  if json.is_list(value) then
    for i, item in ipairs(value) do
      parts[i] = json.encode(item, depth + 1)
    end
    return "[" .. table.concat(parts, ", ") .. "]"
  end
  for i, key in ipairs(arguments.sorted_keys(value, "a JSON object")) do
    parts[i] = quote(key) .. ": " .. json.encode(value[key], depth + 1)
  end
  return "{" .. table.concat(parts, ", ") .. "}"
end

local WORDS = { ["true"] = true, ["false"] = false, null = json.null }
local ESCAPES = { b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", ['"'] = '"', ["\\"] = "\\", ["/"] = "/" }

local function refuse(at)
  error(("a metadata value is not the JSON that it claims to be, at byte %d"):format(at), 0)
end

-- Each reader gives a value, and the position after it.
local function read_escape(text, at)
  local high, low = text:match("^u([dD][89abAB]%x%x)\\u([dD][c-fC-F]%x%x)", at)
  if high then
    return utf8.char(0x10000 + ((tonumber(high, 16) & 0x3FF) << 10 | tonumber(low, 16) & 0x3FF)), at + 11
  end
  local unit = text:match("^u(%x%x%x%x)", at)
  if unit then
    return utf8.char(tonumber(unit, 16)), at + 5
  end
  return ESCAPES[text:sub(at, at)] or refuse(at), at + 1
end

local function read_string(text, at)
  local parts = {}
  while true do
    local stop = text:find('["\\]', at) or refuse(at)
    parts[#parts + 1] = text:sub(at, stop - 1)
    if text:sub(stop, stop) == '"' then
      return table.concat(parts), stop + 1
    end
    parts[#parts + 1], at = read_escape(text, stop + 1)
  end
end

local read_value

local function read_members(text, at, closer, depth)
  local members = {}
  local after = text:match("^%s*" .. closer .. "()", at)
  while not after do
    local key = #members + 1
    if closer == "}" then
      key, at = read_string(text, text:match('^%s*"()', at) or refuse(at))
      at = text:match("^%s*:()", at) or refuse(at)
    end
    members[key], at = read_value(text, at, depth + 1)
    after = text:match("^%s*" .. closer .. "()", at)
    at = after or text:match("^%s*,()", at) or refuse(at)
  end
  return members, after
end

function read_value(text, at, depth)
  local first, after = text:match("^%s*(.)()", at)
  if not first or depth > MAX_DEPTH then
    refuse(at)
  elseif first == '"' then
    return read_string(text, after)
  elseif first == "{" or first == "[" then
    return read_members(text, after, first == "{" and "}" or "%]", depth)
  end
  local word, stop = text:match("^([%w.+-]*)()", after - 1)
  if WORDS[word] ~= nil then
    return WORDS[word], stop
  end
  return tonumber(word) or refuse(at), stop
end

function json.decode(text)
  local value, at = read_value(text, 1, 1)
  if not text:find("^%s*$", at) then
    refuse(at)
  end
  return value
end

return json
