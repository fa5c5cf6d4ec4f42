// The program's mlockall under a limit on locked memory. The kernel counts every mapping against that, and our code and
// tables map more than the usual 8 MiB by themselves, though little of it is resident and none holds the program's
// data.
#pragma once

namespace hf::lock_all {

// After the kernel has answered ENOMEM: locks everything else, if that fits. Returns 0, or minus the error.
long without_our_tables(int flags) noexcept;

}  // namespace hf::lock_all
