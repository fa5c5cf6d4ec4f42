#pragma once

namespace hf {

// At start-up, since the first call may come from an allocator that holds its locks.
void find_mapping_calls() noexcept;

// What dlsym(RTLD_DEFAULT, name) should be answered by, or null for the usual way. MPI libraries find the calls on
// mappings so, in order to rewrite their code, and have to get libc's: libc's own calls do not pass through ours.
void* dlsym_for_patchers(const char* name) noexcept;

}  // namespace hf
