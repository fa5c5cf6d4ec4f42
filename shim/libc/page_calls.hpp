#pragma once

namespace hf {

// At start-up: finds the definitions that our mmap, mprotect and mlock stand in front of.
void find_page_calls() noexcept;

}  // namespace hf
