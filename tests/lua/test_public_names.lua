-- Every Lua name in the lists of tests/fixtures is still there.
local wb = require "weightbox"
local support = require "support"

local FIXTURES = arg[0]:gsub("[^/]*$", "../fixtures/")

local function specimens(folder)
  local path, array = folder .. "/m.hk", support.weights(2, 2)
  local report = assert(wb.save(path, { w = array }))
  local model, history = assert(wb.open(path)), assert(wb.lineage(path))
  return {
    wb = wb,
    array = array,
    report = report,
    row = report.tensors[1],
    model = model,
    tensor = model:tensor "w",
    stats = array:stats(),
    difference = wb.diff(path, path)[1],
    writer = assert(wb.writer(folder .. "/other.hk")),
    record = assert(history:append_lora { w = { array, array } }),
    lineage = history,
  }
end

local function check(objects, list)
  local checked = 0
  for line in io.lines(FIXTURES .. list) do
    local object, member = line:match "^lua (%w+)%.(.+)"
    if object then
      assert(objects[object][member] ~= nil, line)
      checked = checked + 1
    end
  end
  assert(checked > 0)
end

support.run {
  no_name_is_lost = function(folder)
    local objects = specimens(folder)
    check(objects, "public-names.txt")
    check(objects, "public-names-v2.txt")
  end,
}
