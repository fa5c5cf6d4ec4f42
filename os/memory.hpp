// The kernel's calls on memory. An error is an errno value, and 0 for none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/span.hpp"
#include "os/syscall.hpp"

namespace hf::os {

// Linux 5.14, 6.1 and 6.13; older C libraries lack the names.
inline constexpr int advice_populate_write = 23;
inline constexpr int advice_collapse = 25;
inline constexpr int advice_remove_guards = 103;

// While one exists, a call on mappings that reaches our exports is ours, or is one that has been there already.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_in_own_call = false;
class OwnCall {
 public:
  OwnCall() noexcept = default;
  OwnCall(const OwnCall&) = delete;
  OwnCall& operator=(const OwnCall&) = delete;
  ~OwnCall() { is_in_own_call = was_; }

 private:
  bool was_ = std::exchange(is_in_own_call, true);
};

// For the first malloc, which may come before any constructor.
void read_page_size() noexcept;

// Whether the kernel has it at all.
bool knows_advice(int advice) noexcept;

// Whether it only acts on the pages that are there, and leaves no setting behind.
bool is_passing_advice(int advice) noexcept;

// Anonymous private memory; null on failure.
void* map(std::size_t length, int protection, int extra_flags = 0) noexcept;
void* map_aligned(std::size_t length, std::size_t alignment, int protection, int extra_flags = 0) noexcept;

// At this very address, if that is vacant.
[[nodiscard]] bool map_at(void* address, std::size_t length, int protection, int extra_flags = 0) noexcept;

// Fresh normal pages in the place of whatever is mapped there.
void map_afresh(void* address, std::size_t length) noexcept;

// Zeroed memory for our own tables, of which only the touched normal pages become resident.
void* map_table(std::size_t length) noexcept;

bool is_mapped(void* address, std::size_t length) noexcept;
bool has_locked_pages(void* address, std::size_t length) noexcept;

int protect(void* address, std::size_t length, int protection) noexcept;

// These go through libc where pages leave, since MPI libraries watch for that to keep their registration caches right.
int unmap(void* address, std::size_t length) noexcept;
int advise(void* address, std::size_t length, int advice) noexcept;
int discard(Span span) noexcept;  // Leaves zeros, in parts of pages too.
int resize_in_place(void* address, std::size_t length, std::size_t new_length) noexcept;
int move_pages(void* address, std::size_t length, void* target, std::size_t new_length) noexcept;

// Tells those libraries, by a call that changes nothing, of pages that are about to be moved past libc.
void announce_leaving(void* address, std::size_t length) noexcept;

// The source stays mapped, with no pages. Since Linux 5.7.
int move_pages_out(void* address, std::size_t length, void* target) noexcept;

// To wherever the kernel likes, which takes no more address space than the new length. Null on failure.
void* move_pages_anywhere(void* address, std::size_t length, std::size_t new_length) noexcept;

// Whether anything does watch. If so a bare thread, which has to go past libc, must let no pages leave.
bool is_unmapping_watched() noexcept;

// The definition that our export stands in front of. It sets errno.
int libc_madvise(void* address, std::size_t length, int advice) noexcept;

// At start-up: the first call may come from inside jemalloc, which must not wait for the loader's lock.
void find_libc_functions() noexcept;

}  // namespace hf::os
