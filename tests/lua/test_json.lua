-- wb.json, which is the core's.
local wb = require "weightbox"
local support = require "support"
local equal, raises = support.equal, support.raises
local decode, encode = wb.json.decode, wb.json.encode

local tests = {}

function tests.every_kind_of_value_decodes()
  equal(decode [[ {"a": "\ud83d\ude42\u00e9\t\\u0041\u0000", "b": [], "c": -1e2, "d": [null, false]} ]],
    { a = "🙂é\t\\u0041\0", b = {}, c = -100.0, d = { wb.null, false } })
  equal(decode "[9223372036854775807, -9223372036854775808, 9223372036854775808, 1.0]",
    { math.maxinteger, math.mininteger, 2.0 ^ 63, 1.0 })
  equal({ decode "false" }, { false })
end

function tests.what_python_and_editors_write_decodes()
  equal(decode '\xEF\xBB\xBF{"a": 1,\r\n"a": Infinity}', { a = math.huge })
end

function tests.bad_text_is_a_failure()
  for _, text in ipairs { "", "[1,", '{"a" 1}', '"\\x"', "1 2", "0x10", ("["):rep(100) .. ("]"):rep(100) } do
    local value, message, kind = decode(text)
    equal({ value, type(message), kind }, { nil, "string", "FormatError" })
  end
end

function tests.encoding_gives_pythons_text()
  local value = { b = { 1, 2.0, 1e-7, wb.null, true }, a = "é\n\0", c = {}, d = wb.json.object() }
  equal(encode(value), [[{"a": "\u00e9\n\u0000", "b": [1, 2.0, 1e-07, null, true], "c": [], "d": {}}]])
  equal(encode({ a = { "é" } }, { indent = true }), '{\n  "a": [\n    "é"\n  ]\n}\n')
end

function tests.a_round_trip_keeps_empty_objects_and_the_deepest_nesting()
  for _, text in ipairs { '{"a": {}, "b": [[], {}]}', ("["):rep(64) .. ("]"):rep(64), "0.1" } do
    equal(encode(assert(decode(text))), text)
  end
end

function tests.what_json_cannot_hold_raises()
  local cycle = {}
  cycle[1] = cycle
  raises("holds itself", encode, cycle)
  raises("NaN", encode, { 0 / 0 })
  raises("not UTF%-8", encode, "\xFF")
  raises("not UTF%-8", encode, { ["\xFF"] = 1 })
  raises("cannot hold a function", encode, { print })
  raises("keys of a JSON object must be strings", encode, { 1, x = 2 })
end

support.run(tests)
