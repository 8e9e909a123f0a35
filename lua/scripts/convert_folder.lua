#!/usr/bin/env lua5.4
-- Converts every model file in a folder, checks each result, and carries on past failures.
-- Usage: convert_folder.lua FOLDER OUTPUT_FOLDER FORMAT [ENCODING]
local wb = require "weightbox"

local folder, output, format, encoding = arg[1], arg[2], arg[3], arg[4]
if not format then
  io.stderr:write "usage: convert_folder.lua FOLDER OUTPUT_FOLDER FORMAT [ENCODING]\n"
  os.exit(2)
end

local EXTENSIONS = { hk = true, p64 = true, gguf = true, safetensors = true }

local function shell_quote(text)
  return "'" .. text:gsub("'", [['\'']]) .. "'"
end

-- Plain Lua cannot list a folder.
local function list(path)
  local names = {}
  local find <close> = assert(io.popen("cd -- " .. shell_quote(path) .. [[ && printf '%s\0' *]]))
  for name in find:read("a"):gmatch "[^\0]+" do
    names[#names + 1] = name
  end
  assert(#names > 0, "cannot list " .. path)
  return names
end

-- The name of the model that a file starts: nil for other files, and for later shards.
local function model_name(name)
  local stem, extension = name:match "^(.+)%.(%w+)$"
  if not EXTENSIONS[extension] then
    return nil
  end
  local set, number = stem:match "^(.+)%-(%d%d%d%d%d)%-of%-%d%d%d%d%d$"
  return not set and stem or tonumber(number) == 1 and set or nil
end

local function convert(from, to)
  local existing <close> = io.open(to)
  if existing then
    return nil, to .. " exists already"
  end
  local report, message = wb.convert(from, to, { encoding = encoding })
  if not report then
    return nil, message
  end
  return wb.verify(to, { source = not encoding and from or nil })
end

warn "@on"
assert(os.execute("mkdir -p -- " .. shell_quote(output)))
local failures = 0
for _, name in ipairs(list(folder)) do
  local stem = model_name(name)
  if stem then
    local ran, done, message = pcall(convert, folder .. "/" .. name, output .. "/" .. stem .. "." .. format)
    if ran and done then
      print(("ok      %q"):format(name))
    else
      print(("FAILED  %s"):format(ran and message or done))
      failures = failures + 1
    end
  end
end
os.exit(failures == 0, true)
