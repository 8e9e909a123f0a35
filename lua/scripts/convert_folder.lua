#!/usr/bin/env lua5.4
-- Converts every model in a folder, checks each result, and carries on past failures. A model is a
-- file, a set of shards, or a Hugging Face folder. FORMAT is an extension, or "folder".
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

local function exists(path)
  local file <close> = io.open(path)
  return file ~= nil
end

-- The name of the model that a file starts: nil for other files, and for later shards.
local function stem_of(name)
  local stem, extension = name:match "^(.+)%.(%w+)$"
  if not EXTENSIONS[extension] then
    return nil
  end
  local set, number = stem:match "^(.+)%-(%d%d%d%d%d)%-of%-%d%d%d%d%d$"
  return not set and stem or tonumber(number) == 1 and set or nil
end

-- The name and the path of the model that an entry of the folder stands for, if any.
local function find_model(name)
  local path, stem = folder .. "/" .. name, stem_of(name)
  if exists(path .. "/config.json") then
    return name, path
  elseif stem == "model" and name:find "%.safetensors$" and exists(folder .. "/config.json") then
    return stem, folder -- it cannot run without the config and the tokenizer beside it
  end
  return stem, path
end

local function convert(from, to)
  if exists(to) then
    return nil, to .. " exists already"
  end
  local report, message = wb.convert(from, to, { format = format, encoding = encoding, names = "auto" })
  if not report then
    return nil, message
  end
  return wb.verify(to, { source = not encoding and from or nil })
end

warn "@on"
assert(os.execute("mkdir -p -- " .. shell_quote(output)))
local failures = 0
for _, name in ipairs(list(folder)) do
  local stem, path = find_model(name)
  if stem then
    local extension = format == "folder" and "" or "." .. format
    local ran, done, message = pcall(convert, path, output .. "/" .. stem .. extension)
    if ran and done then
      print(("ok      %q"):format(name))
    else
      print(("FAILED  %s"):format(ran and message or done))
      failures = failures + 1
    end
  end
end
os.exit(failures == 0, true)
