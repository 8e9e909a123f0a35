-- Arithmetic on whole models.
local core = require "weightbox.core"
local arguments = require "weightbox.arguments"
local json = require "weightbox.json"
local model = require "weightbox.model"

local combining = {}

combining.OPTIONS = "method weights base density t normalize seed"

local combine_options = arguments.options(combining.OPTIONS)

local function close_all(models)
  for _, each in ipairs(models) do
    each:close()
  end
end

--- A lazy Model from a list of paths, Models, records or tables of tensors.
-- Options: method, weights, base, density, t, normalize, seed.
function combining.combine(models, options)
  options = combine_options(options)
  assert(type(models) == "table" and json.is_list(models), "combine takes a list of models")
  local opened <close> = setmetatable({}, { __close = close_all })
  local handles = {}
  for i = 1, #models + (options.base and 1 or 0) do
    local each, message, kind = model.from(models[i] or options.base)
    if not each then
      return nil, message, kind
    end
    opened[i], handles[i] = each, each._handle
  end
  local base = options.base and table.remove(handles)
  return model.wrap(core.combine(handles, base, options))
end

return combining
