-- The descriptions of the built-in families, by name.
local core = require "weightbox.core"
local json = require "weightbox.json"

local families = {}

for _, text in ipairs(core.family_descriptions()) do
  local description = assert(json.decode(text))
  if description.model_types then -- the others are parts that families share
    families[description.name] = description
  end
end

return families
