-- Packed weights.
local wb = require "weightbox"
local support = require "support"
local equal = support.equal

local tests = {}

local function save_packed(path)
  local codes = wb.from_bytes(("\100"):rep(64), "int8", { 2, 32 })
  local scales = wb.from_bytes(("<ff"):pack(0.5, 2), "f32", { 2, 1 })
  assert(wb.save(path, { ["up.weight"] = codes, ["up.weight_scale"] = scales }))
  return path
end

function tests.a_packed_weight_is_one_tensor_on_request(folder)
  local path = save_packed(folder .. "/m.hk")
  local stored <close> = assert(wb.open(path))
  equal(#stored:names(), 2)
  for _, m in ipairs { assert(stored:unpack()), assert(wb.open(path, { unpack = true })) } do
    equal(m:names(), { "up.weight" })
    equal(m["up.weight"].encoding, "q8_0")
    equal(m["up.weight"]:stats().max, 200.0)
  end
end

function tests.no_rule_parts_the_codes_from_their_scale(folder)
  local path = save_packed(folder .. "/m.hk")
  assert(wb.convert(path, folder .. "/out.hk", { encoding = { ["*_scale"] = "skip" } }))
  equal(assert(wb.open(folder .. "/out.hk")):names(), { "up.weight" })
  assert(wb.diff(path, folder .. "/out.hk").equal)
end

support.run(tests)
