-- The Lua tests' runner and assertions. Each test gets an empty folder of its own.
local wb = require "weightbox"

local support = {}

function support.shell(command)
  local pipe = assert(io.popen("unset LD_PRELOAD; " .. command))
  local output = pipe:read "a"
  return output, pipe:close()
end

function support.files(folder)
  return (support.shell("ls -A " .. folder):gsub("\n", " "):gsub(" $", ""))
end

function support.read(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read "a"
end

function support.write(path, data)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(data))
end

local function show(value)
  if type(value) ~= "table" or value == wb.null then
    return math.type(value) == "float" and ("%a"):format(value) or ("%s:%s"):format(type(value), value)
  end
  local parts = {}
  for key, item in pairs(value) do
    parts[#parts + 1] = tostring(key) .. "=" .. show(item)
  end
  table.sort(parts)
  return "{" .. table.concat(parts, ", ") .. "}"
end

function support.equal(found, expected)
  if show(found) ~= show(expected) then
    error(("expected %s, found %s"):format(show(expected), show(found)), 2)
  end
end

function support.raises(pattern, call, ...)
  local ran, message = pcall(call, ...)
  if ran or not tostring(message):find(pattern) then
    error(("expected an error matching %q, found %s"):format(pattern, tostring(message)), 2)
  end
end

function support.fails(pattern, result, message)
  if result ~= nil or not message:find(pattern) then
    error(("expected a failure matching %q, found %s, %s"):format(pattern, result, message), 2)
  end
end

--- An array of multiples of 1/8, so that small sums of products are exact.
function support.weights(rows, columns, seed)
  local values = {}
  for i = 1, rows * columns do
    values[i] = ((i * i * 7 + (seed or 0) * i) % 33 - 16) / 8
  end
  return wb.array(values, { rows, columns })
end

--- Saves a Llama of one layer as a Hugging Face folder, and gives its path.
function support.save_llama(path, seed)
  local weights, norm = support.weights, wb.array(1, { 32 })
  local tensors = { ["model.embed_tokens.weight"] = weights(4, 32), ["model.norm.weight"] = norm }
  for _, module in ipairs { "input_layernorm", "post_attention_layernorm" } do
    tensors[("model.layers.0.%s.weight"):format(module)] = norm
  end
  local linear = { "self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down" }
  for i, module in ipairs(linear) do
    tensors[("model.layers.0.%s_proj.weight"):format(module)] = weights(32, 32, i + (seed or 0))
  end
  local config = {
    model_type = "llama", hidden_size = 32, intermediate_size = 32, num_hidden_layers = 1, num_attention_heads = 2,
    max_position_embeddings = 64, rms_norm_eps = 1e-5, vocab_size = 4, tie_word_embeddings = true,
  }
  local tokenizer = {
    pre_tokenizer = { type = "ByteLevel", add_prefix_space = false },
    model = { type = "BPE", vocab = { a = 0, b = 1, c = 2, ab = 3 }, merges = { "a b" } },
  }
  local files = { ["config.json"] = wb.json.encode(config), ["tokenizer.json"] = wb.json.encode(tokenizer) }
  assert(wb.save(path, tensors, nil, { files = files }))
  return path
end

function support.run(tests)
  local names, failed = {}, 0
  for name in pairs(tests) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local folder = support.shell("mktemp -d"):gsub("\n", "")
    local passed, message = xpcall(tests[name], debug.traceback, folder)
    support.shell("rm -r " .. folder)
    if not passed then
      failed = failed + 1
      print(("FAILED %s: %s"):format(name, message))
    end
  end
  print(("%d passed, %d failed"):format(#names - failed, failed))
  os.exit(failed == 0, true) -- closing the state lets a leak checker see what is left
end

return support
