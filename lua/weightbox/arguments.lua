-- Checking what callers pass.
local arguments = {}

local function set_of(names)
  local set = {}
  for name in names:gmatch "%S+" do
    set[name] = true
  end
  return set
end

--- Makes a function that copies an options table, and raises on a name that is not listed.
-- Every call takes `threads` and `progress`.
function arguments.options(names)
  local known = set_of(names .. " threads progress")
  return function(given)
    if given ~= nil and type(given) ~= "table" then
      error("options must be a table, not " .. type(given), 3)
    end
    local copy = {}
    for name, value in pairs(given or {}) do
      if not known[name] then
        error(("unknown option '%s': the options are %s"):format(name, names .. " threads progress"), 3)
      end
      copy[name] = value
    end
    return copy
  end
end

arguments.run = arguments.options ""

--- A table's keys in byte order, since the order of `pairs` differs from run to run.
function arguments.sorted_keys(map, what)
  if type(map) ~= "table" then
    error(("%s must be a table, not %s"):format(what, type(map)), 0)
  end
  local keys = {}
  for key in pairs(map) do
    if type(key) ~= "string" then
      error(("the keys of %s must be strings, not %s"):format(what, type(key)), 0)
    end
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b) -- `<` follows the locale
    local at = 1
    while at <= #a and a:byte(at) == b:byte(at) do
      at = at + 1
    end
    return (a:byte(at) or -1) < (b:byte(at) or -1)
  end)
  return keys
end

return arguments
