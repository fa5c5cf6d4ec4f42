// Our exports of the driver's names come first in every lookup, and so would capture what is meant for others: a
// loader's variable of the same name, a stub that loads the driver, or a hook such as CUDA-aware MPI's. So each
// module's imports are bound again to what they would have been without us, unless that is the driver. The driver's own
// table then leads to us. A call thus takes its usual way through all others, and meets us last.
#pragma once

#include <link.h>

namespace hf::cuda::bindings {

// After the loader has relocated a module, and before its constructors run.
void rebind(const link_map& module) noexcept;

}  // namespace hf::cuda::bindings
