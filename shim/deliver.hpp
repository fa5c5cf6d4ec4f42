// How the C interface fills a caller's struct.
#pragma once

#include <hugefirst/types.h>

#include <algorithm>
#include <cstring>

namespace hf {

// The caller's struct may be older and shorter than ours, or newer and longer.
template <class Struct>
int deliver(int status, const Struct& value, Struct* out, std::size_t out_size) noexcept {
  if (status != HUGEFIRST_OK) return status;
  if (out == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  std::memset(out, 0, out_size);
  std::memcpy(out, &value, std::min(out_size, sizeof value));
  return HUGEFIRST_OK;
}

}  // namespace hf
