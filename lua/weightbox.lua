-- Open, check, decode and write model-weight files: HK, P64, GGUF, safetensors and PyTorch's.
-- Failures return nil, a message and the kind of error. Misuse raises.
if _VERSION ~= "Lua 5.4" then -- else the core fails to load, with only a missing symbol's name
  error("weightbox needs Lua 5.4, and this is " .. _VERSION .. ": run it with lua5.4", 0)
end

local core = require "weightbox.core"
local checking = require "weightbox.checking"
local combining = require "weightbox.combining"
local families = require "weightbox.families"
local json = require "weightbox.json"
local lineage = require "weightbox.lineage"
local metadata = require "weightbox.metadata"
local model = require "weightbox.model"
local operations = require "weightbox.operations"
local tensor = require "weightbox.tensor"
local writing = require "weightbox.writing"

return {
  VERSION = core.VERSION,
  ENCODINGS = core.ENCODINGS,
  SCHEMES = core.SCHEMES,
  ARCHITECTURES = families,
  isa = core.isa,
  role = core.role,
  open = model.open,
  array = tensor.array,
  from_bytes = tensor.from_bytes,
  concat = tensor.concat,
  quantize = tensor.quantize,
  null = metadata.null,
  typed = metadata.typed,
  save = writing.save,
  writer = writing.writer,
  convert = writing.convert,
  set_metadata = writing.set_metadata,
  seal = writing.seal,
  verify = checking.verify,
  diff = checking.diff,
  combine = combining.combine,
  lineage = lineage.open,
  operations = operations.constructors,
  json = { decode = json.decode, encode = json.encode, object = json.object },
}
