-- For wrk: POSTs, in turn, the bodies in the file that is named after "--", each time with a new traceparent.
-- In that file, a line with its length comes before each body. The totals are printed as a last line of JSON.

local threads = {}
local starts, ends = {}, {}
local sent = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  wrk.headers["traceparent"] = "00-TRACE-00f067aa0ba902b7-00"
  for length in function() return file:read("*l") end do
    local text = wrk.format("POST", nil, nil, file:read(tonumber(length)))
    local first, last = text:find("TRACE", 1, true)
    table.insert(starts, text:sub(1, first - 1))
    table.insert(ends, text:sub(last + 1))
  end
  file:close()
  not_200 = 0
end

function request()
  sent = sent + 1
  local index = sent % #starts + 1
  return starts[index] .. string.format("%08x%024x", sent * 40503 % 2147483647, sent) .. ends[index]
end

-- wrk's own count takes any status below 400 for a success.
function response(status)
  if status ~= 200 then
    not_200 = not_200 + 1
  end
end

function done(summary, latency)
  local errors, refused = summary.errors, 0
  for _, thread in ipairs(threads) do
    refused = refused + thread:get("not_200")
  end
  print(string.format(
    '{"requests": %d, "duration_us": %d, "p50_us": %d, "not_200": %d, "socket_errors": %d}',
    summary.requests, summary.duration, latency:percentile(50), refused,
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
