-- What Lua's tables mean in JSON. The core reads and writes the text.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"

local json = {}

local MAX_DEPTH = 64

-- Tells an empty object from an empty list.
local Object = {}

local encode_options = arguments.options "indent"

--- JSON's null, which a table cannot hold as nil.
json.null = setmetatable({}, {
  __tostring = function()
    return "null"
  end,
})

--- Marks a table as an object, so that it stays one when it is empty.
function json.object(members)
  return setmetatable(members or {}, Object)
end

function json.is_list(value)
  local count = 0
  for _ in pairs(value) do
    count = count + 1
  end
  return count == #value and getmetatable(value) ~= Object
end

local function add_nodes(nodes, key, value, depth)
  if value == json.null then
    nodes[#nodes + 1] = { kind = "null", key = key }
  elseif type(value) ~= "table" then
    nodes[#nodes + 1] = { kind = "value", key = key, value = value }
  elseif depth == MAX_DEPTH then
    error("a table is nested too deeply for JSON, or holds itself", 0)
  elseif json.is_list(value) then
    nodes[#nodes + 1] = { kind = "array", key = key, count = #value }
    for i = 1, #value do
      add_nodes(nodes, nil, value[i], depth + 1)
    end
  else
    local names = arguments.sorted_keys(value, "a JSON object")
    nodes[#nodes + 1] = { kind = "object", key = key, count = #names }
    for _, name in ipairs(names) do
      add_nodes(nodes, name, value[name], depth + 1)
    end
  end
end

--- The text, with each object's keys in byte order. Options: indent.
function json.encode(value, options)
  local nodes = {}
  add_nodes(nodes, nil, value, 0)
  return assert(core.json_encode(nodes, encode_options(options).indent))
end

--- The value; or nil, and a message that says where the text stops being JSON.
function json.decode(text)
  return core.json_decode(text, json.null, Object)
end

--- For JSON that a file stores, where a failure cannot be returned.
function json.decode_stored(text, what)
  local value, message = json.decode(text)
  if value == nil then
    error(("%s is not the JSON that it claims to be: %s"):format(what, message), 0)
  end
  return value
end

return json
