local wb = require "weightbox"
local support = require "support"
local equal, raises, fails, weights = support.equal, support.raises, support.fails, support.weights

local function source(folder)
  assert(wb.save(folder .. "/in.gguf", { a = weights(4, 256), b = weights(2, 32, 1), c = wb.array { 1, 2 } }))
  return folder .. "/in.gguf"
end

local function encodings(path)
  local m <close> = assert(wb.open(path))
  local found = {}
  for t in m:tensors() do
    found[t.name] = t.encoding
  end
  return found
end

local tests = {}

function tests.every_format_keeps_the_bytes(folder)
  local from = source(folder)
  for _, format in ipairs { "hk", "p64", "safetensors" } do
    local to = folder .. "/out." .. format
    equal(assert(wb.convert(from, to)).nbytes, #support.read(to))
    assert(wb.verify(to, { source = from, strict = true }).ok)
    assert(wb.diff(from, to).equal)
  end
end

function tests.encodings_by_name_rule_and_function(folder)
  local from, to = source(folder), folder .. "/out.hk"
  local report = assert(wb.convert(from, to, { encoding = "q4_k", dry_run = true }))
  assert(report.fallbacks[1]:find "'b' stays f32" and support.files(folder) == "in.gguf")
  assert(wb.convert(from, to, { encoding = { ["*"] = "f16", ["[ab]"] = "q8_0" } }))
  equal(encodings(to), { a = "q8_0", b = "q8_0", c = "f16" })
  assert(wb.convert(from, to, { encoding = { { "a", false }, { "*", "bf16" } } }))
  equal(encodings(to), { a = "f32", b = "bf16", c = "bf16" })
  assert(wb.convert(from, to, { encoding = { { "b", "f16" }, rest = "q6_k" } }))
  equal(encodings(to), { a = "q6_k", b = "f16", c = "f32" })
  equal(assert(wb.convert(from, to, { encoding = { b = "f16", rest = "q6_k" } })).fallbacks, {})
  equal(encodings(to), { a = "q6_k", b = "f16", c = "f32" })
  assert(wb.convert(from, to, {
    encoding = function(t)
      return t.name == "b" and "skip" or t.ndim == 2 and "q4_0" or nil
    end,
  }))
  equal(encodings(to), { a = "q4_0", c = "f32" })
  local rows = assert(wb.diff(from, to))
  equal({ rows.equal, rows[1].status, rows[2].status, rows[3].status }, { false, "changed", "removed", "equal" })
end

function tests.an_error_in_a_callback_leaves_no_file(folder)
  local from, thrown = source(folder), {}
  for _, option in ipairs { "encoding", "progress" } do
    local ran, caught = pcall(wb.convert, from, folder .. "/out.hk", {
      [option] = function()
        error(thrown)
      end,
    })
    assert(not ran and caught == thrown)
    equal(support.files(folder), "in.gguf")
  end
  raises("an encoding is a name", wb.convert, from, folder .. "/out.hk", { encoding = function() return 4 end })
end

function tests.a_callback_may_close_what_is_in_use()
  local a = wb.array(1, { 2048, 1024 })
  local stats = assert(a:stats {
    progress = function()
      a:close()
      collectgarbage()
    end,
  })
  equal(stats.mean, 1.0)
  raises("closed", a.tostring, a)
end

function tests.a_writer_equals_save(folder)
  local saved = support.read(source(folder))
  local writer <close> = assert(wb.writer(folder .. "/streamed.gguf"))
  assert(writer:add("a", weights(4, 256)) and writer:add("b", weights(2, 32, 1)) and writer:add("c", wb.array { 1, 2 }))
  assert(writer:close())
  assert(support.read(folder .. "/streamed.gguf") == saved)
  raises("closed", writer.add, writer, "d", wb.array { 1 })
  do
    local abandoned <close> = assert(wb.writer(folder .. "/abandoned.hk"))
    assert(abandoned:add("a", wb.array { 1 }))
  end
  equal(support.files(folder), "in.gguf streamed.gguf")
end

function tests.metadata_edits_and_the_seal(folder)
  local path = folder .. "/m.hk"
  assert(wb.save(path, {}, { keep = 1, gone = 2 }) and wb.seal(path))
  assert(wb.open(path).header.sealed)
  assert(wb.set_metadata(path, { gone = wb.null, new = "v" }))
  local m <close> = assert(wb.open(path))
  equal({ m.metadata, m.header.sealed }, { { keep = 1, new = "v" }, false })
end

function tests.mixes_sizes_and_importance_matrices(folder)
  local from, to, imatrix = support.save_llama(folder .. "/hf"), folder .. "/m.gguf", folder .. "/imatrix.dat"
  local entries = {}
  for t in assert(wb.open(from)):tensors() do
    if t.ndim == 2 and t.role.layer then
      entries[#entries + 1] = string.pack("<s4i4i4", t.name, 1, 32) .. string.pack("<ff", 1, 900):rep(16)
    end
  end
  support.write(imatrix, string.pack("<i4", #entries) .. table.concat(entries))

  assert(wb.convert(from, to, { mix = "q4_0" }))
  equal({ encodings(to)["token_embd.weight"], encodings(to)["blk.0.attn_q.weight"] }, { "q8_0", "q4_0" })
  local plain = wb.open(to):tensor("blk.0.attn_q.weight"):raw()
  local size = assert(wb.convert(from, to, { mix = "q4_0", imatrix = imatrix })).nbytes + 1000
  assert(wb.open(to):tensor("blk.0.attn_q.weight"):raw() ~= plain)
  equal(wb.open(to).metadata["quantize.imatrix.entries_count"], 7)

  local report = assert(wb.convert(from, to, { size = size, imatrix = imatrix }))
  assert(size - 500 < #support.read(to) and #support.read(to) <= size)
  for _, row in ipairs(report.tensors) do
    equal(row.expected_error == nil, row.name:find "norm" ~= nil)
  end
end

function tests.roles_and_well_known_keys(folder)
  equal(wb.role "h.3.mlp.c_fc.bias", { name = "ffn_up", layer = 3, parameter = "bias", prefix = "h.3" })
  local path, key = folder .. "/m.gguf", "llama.rope.scaling.factor"
  assert(wb.save(path, {}, { ["general.architecture"] = "llama" }) and wb.set_metadata(path, { [key] = 4 }))
  equal(wb.open(path):metadata_type(key), "f32")
end

function tests.refusals_are_failures(folder)
  fails("no code for q4_0", wb.save(folder .. "/m.safetensors", { w = wb.quantize(weights(1, 32), "q4_0") }))
  raises("unknown extension", wb.save, folder .. "/m.onnx", {})
  raises("tensor or array", wb.save, folder .. "/m.hk", { w = { 1, 2 } })
  equal(support.files(folder), "")
end

support.run(tests)
