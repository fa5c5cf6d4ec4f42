// The built-in hook of the pinned space. It counts the calls, and leaves the pages to the driver.
#pragma once

#include <hugefirst/hugefirst.h>

#include "hooks/backing/contexts.hpp"

namespace hf::pinned {

extern const hugefirst_hook hook;

bool describe(const void* address, hugefirst_block_info& info) noexcept;

void forget_context(const Context& context) noexcept;

}  // namespace hf::pinned
