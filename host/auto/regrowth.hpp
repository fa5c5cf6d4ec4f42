// After a fork, a write to a shared huge page splits it. Once the child has let go, dense granules are made huge again.
#pragma once

namespace hf::regrowth {

// For the helper. Returns whether some are still shared with a child, and worth another pass.
bool make_pass() noexcept;

}  // namespace hf::regrowth
