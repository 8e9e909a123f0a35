#!/usr/bin/env lua5.4
-- Appends a plain LoRA, in a folder that PEFT saved, to the history of an HK file.
-- Usage: append_peft.lua FILE ADAPTER_FOLDER [NAME]
-- Plain means pairs on the linear modules of numbered layers, with one rank and one alpha. Any
-- other adapter is refused, and the file is left as it was.
local wb = require "weightbox"

local path, folder, name = arg[1], arg[2], arg[3]
if not folder then
  io.stderr:write "usage: append_peft.lua FILE ADAPTER_FOLDER [NAME]\n"
  os.exit(2)
end

local function set_of(words)
  local set = {}
  for word in words:gmatch "%S+" do
    set[word] = true
  end
  return set
end

-- The settings that this script reads, and those that cannot change what a saved pair means. Any
-- other must be unset, so a variant that PEFT adds later is refused too.
local UNDERSTOOD = set_of [[
  peft_type r lora_alpha use_rslora init_lora_weights bias
  peft_version task_type auto_mapping base_model_name_or_path revision inference_mode lora_dropout
  target_modules exclude_modules layers_to_transform layers_pattern megatron_core qalora_group_size
]]
-- These store their matrices as [in, out], whatever the adapter's fan_in_fan_out says.
local TRANSPOSED_MODELS = set_of "gpt2 openai-gpt imagegpt decision_transformer clvp"

local function stop(message)
  io.stderr:write(message, "\n")
  os.exit(1, true)
end

local function check(result, message)
  return result or stop(message)
end

local function refuse(cause, ...)
  stop(("%s is no plain LoRA, as %s: use Python's command `weightbox append`"):format(folder, cause:format(...)))
end

local function read_config(model, file, owner)
  local text = check(model.files[file], ("%s has no %s"):format(owner, file))
  local config, message = wb.json.decode(text)
  return check(type(config) == "table" and config, ("%s: %s: %s"):format(owner, file, message or "not an object"))
end

local function is_unset(value)
  return not value or type(value) == "table" and next(value) == nil -- wb.null too
end

local function check_config(config)
  if config.peft_type ~= "LORA" then
    refuse("its peft_type is %s", wb.json.encode(config.peft_type or wb.null))
  elseif not is_unset(config.bias) and config.bias ~= "none" then
    refuse("it trains biases")
  elseif type(config.init_lora_weights) == "string" and config.init_lora_weights ~= "gaussian" then
    refuse("init_lora_weights is %s, which may have altered the base", wb.json.encode(config.init_lora_weights))
  elseif math.type(config.r) ~= "integer" or config.r < 1 or type(config.lora_alpha) ~= "number" then
    refuse("it lacks r or lora_alpha")
  end
  for setting, value in pairs(config) do
    if not UNDERSTOOD[setting] and not is_unset(value) then
      refuse("it sets %s", wb.json.encode(setting))
    end
  end
end

local function operations_of(adapter, config)
  local scale = config.lora_alpha / (config.use_rslora == true and math.sqrt(config.r) or config.r)
  local operations = {}
  for _, key in ipairs(adapter:names()) do
    local prefix, module, factor = key:match "^(base_model%.model%.(.+%.%d+%..+)%.lora_)([AB])%.weight$"
    local a, b = prefix and adapter[prefix .. "A.weight"], prefix and adapter[prefix .. "B.weight"]
    if not (a and b and a.ndim == 2 and a.shape[1] == config.r) or module:find "base_layer" then
      refuse("%s is not half of a pair of rank %d in a layer", wb.json.encode(key), config.r)
    elseif factor == "A" then
      operations[#operations + 1] = wb.operations.LowRank(module .. ".weight", a, b, scale)
    end
  end
  return operations
end

warn "@on"
local history = check(wb.lineage(path))
local base <close> = check(wb.open(path))
local adapter <close> = check(wb.open(folder))
local config = read_config(adapter, "adapter_config.json", folder)
check_config(config)
if TRANSPOSED_MODELS[read_config(base, "config.json", path).model_type] then
  refuse("its model's matrices are transposed")
end
-- A Trainer saves the tokenizer beside adapter_config.json, perhaps with a new template.
local options = { name = name, tokenizer = #adapter.files > 1 and folder or nil }
local ran, record, message = pcall(history.append, history, operations_of(adapter, config), options)
check(ran and record, message or record)
print(("appended generation %d"):format(record.generation))
