// The kernel's calls on memory. An error is an errno value, and 0 for none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <atomic>
#include "core/span.hpp"
#include "os/syscall.hpp"

namespace hf::os {

// Linux 5.14 to 6.13; older C libraries lack the names.
inline constexpr int advice_populate_read = 22;
inline constexpr int advice_populate_write = 23;
inline constexpr int advice_dont_need_locked = 24;
inline constexpr int advice_collapse = 25;
inline constexpr int advice_remove_guards = 103;

// A call that is on its way through other libraries' hooks, one of which may hand it to our exports again. It is known
// by its number and address, so that a signal handler's calls, or those after a jump out of it, are not taken for it.
class [[nodiscard]] PassingCall {
 public:
  enum class Whose : std::uint8_t { nobodys, ours, programs };

  PassingCall(Whose whose, long number, std::uintptr_t address) noexcept { current_ = {whose, number, address}; }
  PassingCall(const PassingCall&) = delete;
  PassingCall& operator=(const PassingCall&) = delete;
  ~PassingCall() { current_.whose = Whose::nobodys; }

  static Whose whose(long number, std::uintptr_t address) noexcept {
    return current_.number == number && current_.address == address ? current_.whose : Whose::nobodys;
  }

 private:
  struct Record {
    Whose whose;
    long number;
    std::uintptr_t address;
  };
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Record current_{};
};

// For the first malloc, which may come before any constructor.
void read_page_size() noexcept;

// Whether the kernel has it at all.
bool knows_advice(int advice) noexcept;

// Anonymous private memory; null on failure.
void* map(std::size_t length, int protection, int extra_flags = 0) noexcept;
void* map_aligned(std::size_t length, std::size_t alignment, int protection, int extra_flags = 0) noexcept;

// At this very address, if that is vacant.
[[nodiscard]] bool map_at(void* address, std::size_t length, int protection, int extra_flags = 0) noexcept;

// Fresh normal pages in the place of whatever is mapped there. False if that is sealed.
bool map_afresh(void* address, std::size_t length) noexcept;

// An address to suggest for a mapping of our own, far from those that the kernel picks. Or it might take a place that
// the program has just unmapped in order to map it again.
void* place_apart(std::size_t length) noexcept;
bool is_placed_apart(std::uintptr_t address) noexcept;

// Zeroed memory for our own tables, of which only the touched normal pages become resident.
void* map_table(std::size_t length) noexcept;

// Once they would use up the limit on locked memory: see host/calls/lock_all.hpp.
inline constinit std::atomic<bool> unlocks_tables = false;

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

// At start-up: the first call may come from inside jemalloc, which must not wait for the loader's lock.
void find_libc_functions() noexcept;

}  // namespace hf::os
