// What each thread's calls have done to the process's memory. host/background/upkeep.cpp acts on it once no lock is
// held.
#pragma once

#include <cstddef>

#include "core/size.hpp"

// jemalloc adds to these too.
extern "C" {
[[gnu::tls_model("initial-exec"), gnu::visibility("hidden")]] extern constinit thread_local std::size_t
    hugefirst_heap_grown_bytes,  // Pages that were not resident have been handed out.
    hugefirst_heap_freed_bytes;  // Resident ones have fallen idle.
}

namespace hf::tally {

inline constexpr std::size_t batch_bytes = 256 * KiB;

// In the freed bytes.
inline constexpr std::size_t account_bit = std::size_t{1} << 62U;

inline void note_grown(std::size_t bytes) noexcept { hugefirst_heap_grown_bytes += bytes; }
inline void ask_for_account() noexcept { hugefirst_heap_freed_bytes |= account_bit; }

inline bool is_due() noexcept { return (hugefirst_heap_grown_bytes | hugefirst_heap_freed_bytes) >= batch_bytes; }

}  // namespace hf::tally
