#pragma once

#include "core/process_record.hpp"

namespace hf {

// shim/record.cpp may put shared memory in the place of this page.
struct alignas(max_page_bytes) RecordPage : ProcessRecord {};
inline constinit RecordPage own_record{};

}  // namespace hf
