#pragma once

namespace hf {

// At start-up: from then on syscall() passes its calls to the next definition, and not straight to the kernel.
void find_next_syscall() noexcept;

}  // namespace hf
