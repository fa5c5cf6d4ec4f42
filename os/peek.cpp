#include "os/peek.hpp"

#include <array>
#include <atomic>
#include <cstring>

#include "os/descriptors.hpp"
#include "os/file.hpp"

namespace hf::os {
namespace {

[[gnu::noinline]] std::size_t resident_bytes_by_file(Span pages) noexcept {
  return with_own_descriptors([&] {
    const File pagemap("/proc/thread-self/pagemap", O_RDONLY);
    std::array<std::uint64_t, 256> entries;  // Filled on success.
    const std::size_t first = pages.start / page_bytes, count = pages.size() / page_bytes;
    std::size_t present = 0;
    for (std::size_t done = 0; done < count; done += entries.size()) {
      const long bytes = call(SYS_pread64, pagemap.descriptor(), entries.data(),
                              8 * std::min(entries.size(), count - done), 8 * (first + done));
      for (long i = 0; i < bytes / 8; ++i) present += entries[static_cast<std::size_t>(i)] >> 63U;
    }
    return present * page_bytes;
  });
}

[[gnu::noinline]] std::size_t read_memory_by_file(std::span<const iovec> places, char* target) noexcept {
  return with_own_descriptors([&] {
    const File memory("/proc/thread-self/mem", O_RDONLY);
    std::size_t done = 0;
    for (const auto& [start, length] : places) {
      if (call(SYS_pread64, memory.descriptor(), target + done, length, start) != static_cast<long>(length)) break;
      done += length;
    }
    return done;
  });
}

}  // namespace

std::size_t resident_bytes(Span pages) noexcept {
  if (sandbox::is_filtered()) return sandbox::is_confined() ? 0 : resident_bytes_by_file(pages);
  std::array<std::uint8_t, 2048> present;  // Filled on success.
  std::size_t count = 0;
  for (std::uintptr_t at = pages.start; at < pages.end;) {
    const std::size_t part = std::min(pages.end - at, present.size() * page_bytes);
    if (call(SYS_mincore, at, part, present.data()) != 0) break;
    for (std::size_t i = 0; i < part / page_bytes; ++i) count += present[i] & 1U;
    at += part;
  }
  return count * page_bytes;
}

std::size_t read_memory(std::span<const iovec> places, void* target) noexcept {
  if (sandbox::is_filtered())
    return sandbox::is_confined() ? 0 : read_memory_by_file(places, static_cast<char*>(target));
  iovec whole{target, 0};
  for (const iovec& place : places) whole.iov_len += place.iov_len;
  const long bytes = call(SYS_process_vm_readv, call(SYS_gettid), &whole, 1L, places.data(), places.size(), 0L);
  return static_cast<std::size_t>(std::max(bytes, 0L));
}

bool write_memory(std::span<const iovec> sources, std::span<const iovec> targets) noexcept {
  long wanted = 0;
  for (const iovec& source : sources) wanted += static_cast<long>(source.iov_len);
  const long done = sandbox::is_filtered() ? -ENOSYS
                                           : call(SYS_process_vm_writev, call(SYS_gettid), sources.data(),
                                                  sources.size(), targets.data(), targets.size(), 0L);
  if (done != -ENOSYS && done != -EPERM) return done == wanted;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    std::memcpy(targets[i].iov_base, sources[i].iov_base, sources[i].iov_len);
    std::atomic_thread_fence(std::memory_order_release);
  }
  return true;
}

}  // namespace hf::os
