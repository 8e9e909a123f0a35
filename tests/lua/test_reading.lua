local wb = require "weightbox"
local support = require "support"
local equal, raises, fails, weights = support.equal, support.raises, support.fails, support.weights

local function saved(folder, metadata)
  local tensors = { ["blk.0.w"] = wb.quantize(weights(6, 64), "q8_0"), ["blk.1.w"] = weights(2, 3) }
  tensors.norm = wb.array { 1, 2 }
  assert(wb.save(folder .. "/m.hk", tensors, metadata))
  return folder .. "/m.hk"
end

local tests = {}

function tests.a_model_lists_its_tensors(folder)
  local m <close> = assert(wb.open(saved(folder)))
  equal({ m.format, #m, m:names(), #m.fingerprint }, { "hk", 3, { "blk.0.w", "blk.1.w", "norm" }, 64 })
  local found = {}
  for t in m:tensors "blk.*" do
    found[t.name] = { t.encoding, t.shape, t.ndim, t.size, t.nbytes }
  end
  equal(found, { ["blk.0.w"] = { "q8_0", { 6, 64 }, 2, 384, 408 }, ["blk.1.w"] = { "f32", { 2, 3 }, 2, 6, 24 } })
  equal(#m:select "n*", 1)
  equal(m:select("n*", "blk.{1-29}.w", "norm"):names(), m:select("[bn]*[1m]*"):names())
  equal(m:names "blk.{1-29}.w", { "blk.1.w" })
  equal(m.header.tensor_count, 3)
  fails("did you mean 'norm'", m:tensor "nrom")
end

function tests.a_block_made_by_hand_decodes()
  local codes = {}
  for i = 1, 32 do
    codes[i] = ("b"):pack(i - 17)
  end
  local t = wb.from_bytes("\0\x38" .. table.concat(codes), "Q8_0", { 32 }) -- the scale is 0.5
  local a = t:dequantize()
  equal({ #a, a[1], a[32], a.shape, a.dtype }, { 32, -8.0, 7.5, { 32 }, "float32" })
  equal(a:tostring():sub(1, 8), ("<ff"):pack(-8, -7.5))
  equal(t:dequantize("float16"):tostring():sub(1, 2), "\0\xC8")
  equal(t:dequantize({ dtype = "bfloat16" })[2], -7.5)
  equal(t:raw(2, 3), "\x38\xF0")
  local stats = t:stats { bins = 2 }
  equal({ stats.min, stats.max, stats.mean, stats.zeros, stats.histogram }, { -8.0, 7.5, -0.25, 1 / 32, { 16, 16 } })
end

function tests.ranges_equal_parts_of_the_whole()
  local t = wb.quantize(weights(5, 256), "q4_k")
  local whole = t:dequantize():tostring()
  equal(t:rows(2, 3):tostring(), whole:sub(1025, 3072))
  equal(t:rows(5).shape, { 1, 256 })
  equal(t:elements(250, 260):tostring(), whole:sub(997, 1040))
  local out = wb.array(0, { 5, 256 })
  assert(rawequal(t:dequantize { out = out, threads = 2 }, out) and out:tostring() == whole)
end

function tests.arrays_can_be_changed_and_walked()
  local a = wb.array({ 1, 2, 3, 4 }, { 2, 2 })
  local copy = wb.quantize(a, "f32")
  a[4] = 0.5
  local seen = {}
  for i, value in pairs(a) do
    seen[i] = value
  end
  equal({ seen, a:totable(), copy:dequantize()[4] }, { { 1.0, 2.0, 3.0, 0.5 }, { 1.0, 2.0, 3.0, 0.5 }, 4.0 })
end

function tests.metadata_of_every_kind(folder)
  local values = {
    text = "é\0\255", int = -3, real = 0.1, no = false, list = { "a", "b" }, nested = { { 1 }, { 2.5 } },
    object = { a = { 1, "x\n🙂", wb.null, 1.0 }, b = false },
  }
  local stated = { small = wb.typed("u8", 7), floats = wb.typed("f32", { 1, 2 }), blob = wb.typed("bytes", "\0") }
  local path = saved(folder, values)
  assert(wb.set_metadata(path, stated))
  local m <close> = assert(wb.open(path))
  local keys = {}
  for key, value in pairs(m.metadata) do
    keys[#keys + 1] = key .. ":" .. m:metadata_type(key)
    assert(stated[key] or pcall(equal, value, values[key]), key)
  end
  equal(table.concat(keys, " "), "int:i64 list:array[string] nested:array[array] no:bool object:json "
    .. "real:f64 text:string blob:bytes floats:array[f32] small:u8")
  equal({ m.metadata.small, m.metadata.floats, m.metadata.absent }, { 7, { 1.0, 2.0 } })
  assert(wb.save(folder .. "/copy.hk", m:select "*", m.metadata))
  assert(support.read(folder .. "/copy.hk") == support.read(path))
  raises("read%-only", function()
    m.metadata.int = 1
  end)
end

function tests.a_model_is_indexed_by_name(folder)
  local tensors = { ["a.weight"] = weights(2, 3), format = weights(1, 2), names = weights(1, 4) }
  assert(wb.save(folder .. "/m.hk", tensors))
  local m <close> = assert(wb.open(folder .. "/m.hk"))
  equal({ m["a.weight"].shape, m.absent, m[1] }, { { 2, 3 } })
  equal({ m.format, m:names(), m:tensor("names").shape }, { "hk", { "a.weight", "format", "names" }, { 1, 4 } })
end

function tests.failures_return_nil_a_message_and_a_kind(folder)
  equal(select(3, wb.open(folder .. "/absent.hk")), "OSError")
  local path = saved(folder)
  local data = support.read(path)
  support.write(path, data:sub(1, -2) .. "\1")
  fails("'norm'.*damaged", wb.verify(path))
  equal(select(3, wb.open(path, { verify = true }):tensor("norm"):dequantize()), "ChecksumError")
  support.write(path, data:sub(1, -2))
  fails("cut short", wb.open(path))
end

function tests.misuse_raises()
  local a = weights(2, 32)
  local t = wb.quantize(a, "q4_0")
  for _, index in ipairs { 0, 65, -1, 1.5 } do
    raises("out of range", function()
      return a[index]
    end)
    raises("out of range", function()
      a[index] = 1
    end)
  end
  raises("out of range", t.rows, t, 2, 3)
  raises("out of range", t.elements, t, 0, 1)
  raises("out of range", t.raw, t, 1, 37)
  raises("shape and the dtype", t.dequantize, t, { out = weights(32, 2) })
  raises("weightbox array", t.dequantize, t, { out = {} })
  raises("float32, float16 or bfloat16", t.dequantize, t, "q8_0")
  raises("unknown option 'thread'", t.dequantize, t, { thread = 1 })
  raises("takes 6 values", wb.array, { 1 }, { 2, 3 })
  raises("too large", wb.array, 0, { 1 << 40, 1 << 40 })
  raises("NUL", wb.open, "a\0b")
  raises("takes 18 bytes", wb.from_bytes, "x", "q4_0", { 32 })
end

function tests.closing_is_safe(folder)
  local kept, t, metadata
  do
    local m <close> = assert(wb.open(saved(folder)))
    kept, t, metadata = m, m:tensor "norm", m.metadata
  end
  kept:close()
  collectgarbage()
  raises("the model is closed", kept.tensor, kept, "norm")
  raises("the model is closed", function()
    return metadata.key
  end)
  local a = t:dequantize()
  t:close()
  raises("the tensor is closed", t.stats, t)
  equal(a[2], 2.0)
  a:close()
  raises("the array is closed", function()
    return a[1]
  end)
end

function tests.the_collector_returns_descriptors(folder)
  local path = saved(folder)
  for _ = 1, 3000 do
    assert(wb.open(path)):tensor "norm"
  end
  local _, open = support.shell("ls /proc/$PPID/fd"):gsub("\n", "")
  assert(open < 500, open)
end

function tests.a_path_on_the_hub_says_how_to_fetch_it(folder)
  fails("hf download", wb.open "hf://org/name")
  fails("hf download", wb.convert("hf://org/name", folder .. "/m.gguf"))
  fails("hf download", wb.lineage "hf://org/name")
end

function tests.another_version_of_lua_is_refused_by_name()
  local older = setmetatable({ _VERSION = "Lua 5.1" }, { __index = _G })
  local module = assert(loadfile(package.searchpath("weightbox", package.path), "t", older))
  raises("needs Lua 5.4, and this is Lua 5.1", module)
end

support.run(tests)
