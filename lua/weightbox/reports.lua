-- How results print. Each is a plain table, to which these functions add a metatable.
local reports = {}

local MOST_LINES = 12

local function escape(character)
  return (character:gsub(".", function(byte)
    return ("\\x%02x"):format(byte:byte())
  end))
end

--- A name from a file, with nothing in it that a terminal would act on.
function reports.quoted(name)
  local text = tostring(name):gsub("[\0-\31\127]", escape):gsub("\xC2[\x80-\x9F]", escape)
  return "'" .. (utf8.len(text) and text or text:gsub("[\128-\255]", escape)) .. "'"
end

local function size_text(bytes)
  for power, unit in ipairs { "kB", "MB", "GB" } do
    if bytes >= 1000 and (bytes < 1000 ^ (power + 1) or unit == "GB") then
      return ("%.2f %s"):format(bytes / 1000 ^ power, unit)
    end
  end
  return ("%d B"):format(bytes)
end

local function count_text(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

local function add_lines(lines, label, texts, most)
  most = math.min(most or #texts, #texts)
  for i = 1, most do
    lines[#lines + 1] = ("%s: %s"):format(label, texts[i])
  end
  if most < #texts then
    lines[#lines + 1] = ("%s: and %d more"):format(label, #texts - most)
  end
end

-- One line for each pair of encodings, in the order in which they first appear.
local function add_encodings(lines, rows)
  local groups = {}
  for _, row in ipairs(rows) do
    local change = row.source_encoding == row.encoding and row.encoding or row.source_encoding .. " -> " .. row.encoding
    if not groups[change] then
      groups[change] = { change = change, count = 0, nbytes = 0 }
      groups[#groups + 1] = groups[change]
    end
    groups[change].count = groups[change].count + 1
    groups[change].nbytes = groups[change].nbytes + row.nbytes
  end
  for _, group in ipairs(groups) do
    local count = count_text(group.count, "tensor")
    lines[#lines + 1] = ("  %-20s %s, %s"):format(group.change, count, size_text(group.nbytes))
  end
end

local Report = { __name = "weightbox.Report" }

function Report:__tostring()
  local lines = { self.dry_run and "Report of a dry run" or "Report" }
  if #self.tensors > 0 then
    lines[1] = ("%s: %s, %s"):format(lines[1], count_text(#self.tensors, "tensor"), size_text(self.nbytes))
  end
  add_encodings(lines, self.tensors)
  add_lines(lines, "file", self.paths, MOST_LINES)
  add_lines(lines, "problem", self.problems)
  add_lines(lines, "loss", self.losses)
  add_lines(lines, "fallback", self.fallbacks, MOST_LINES)
  add_lines(lines, "note", self.notes, MOST_LINES)
  return table.concat(lines, "\n")
end

local Verification = { __name = "weightbox.Verification" }

function Verification:__tostring()
  local lines = { "Verification: ok" }
  add_lines(lines, "note", self.notes, MOST_LINES)
  return table.concat(lines, "\n")
end

--- A copy of a list, by a falling field. NaN comes first, and equals keep their order.
function reports.largest_first(rows, field)
  local places, keys = {}, {}
  for i, row in ipairs(rows) do
    places[i], keys[i] = i, row[field] ~= row[field] and math.huge or row[field]
  end
  table.sort(places, function(i, j)
    return keys[i] > keys[j] or (keys[i] == keys[j] and i < j)
  end)
  local sorted = {}
  for i, place in ipairs(places) do
    sorted[i] = rows[place]
  end
  return sorted
end

local Outliers = { __name = "weightbox.Outliers" }

function Outliers:__tostring()
  local lines = { ("Outliers: %s"):format(count_text(#self, "value")) }
  for _, row in ipairs(self) do
    local place = ("%s[%s]"):format(reports.quoted(row.name), table.concat(row.index, ", "))
    lines[#lines + 1] = ("  %s is %.4g, %.1f sigmas"):format(place, row.value, row.sigmas)
  end
  return table.concat(lines, "\n")
end

local Diff = { __name = "weightbox.Diff" }

-- What each Diff has besides its rows. A tensor of the same name comes first.
local diff_members = setmetatable({}, { __mode = "k" })

--- A row by its tensor's name.
function Diff:__index(name)
  for i = 1, type(name) == "string" and #self or 0 do
    if self[i].name == name then
      return self[i]
    end
  end
  return diff_members[self][name]
end

local function worst_first(self)
  return reports.largest_first(self, "relative_error")
end

local function errors_text(row)
  return (", relative error %.3g, rmse %.3g, max error %.3g"):format(row.relative_error, row.rmse, row.max_error)
end

function Diff:__tostring()
  local by_status, differing = { changed = {}, reshaped = {}, removed = {}, added = {} }, 0
  for _, row in ipairs(worst_first(self)) do
    if row.status ~= "equal" then
      local errors = row.status == "changed" and errors_text(row)
      table.insert(by_status[row.status], reports.quoted(row.name) .. (errors or ""))
      differing = differing + 1
    end
  end
  local lines = { ("Diff: %d of %s differ"):format(differing, count_text(#self, "tensor")) }
  for _, status in ipairs { "changed", "reshaped", "removed", "added" } do
    add_lines(lines, status, by_status[status], MOST_LINES)
  end
  return table.concat(lines, "\n")
end

-- A failure passes through.
local function marker(class)
  return function(result, ...)
    if not result then
      return result, ...
    end
    return setmetatable(result, class)
  end
end

reports.report = marker(Report)
reports.verification = marker(Verification)
reports.outliers = marker(Outliers)

function reports.diff(rows, sides, delta)
  diff_members[rows] = { sides = sides, delta = delta, worst_first = worst_first }
  return setmetatable(rows, Diff)
end

return reports
