#include "host/pages/hugetlb_fork.hpp"

#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <utility>

#include "os/libc.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/page_map.hpp"

namespace hf::hugetlb_fork {
namespace {

// One mapping: the copies, and then where each belongs.
constinit char* copies = nullptr;
constinit std::size_t mapped_bytes = 0;
constinit std::span<iovec> originals;

// Whether each pool is short, at this fork.
constinit bool copies_hugetlb = false, copies_gigantic = false;

std::size_t hugetlb_bytes_at(const Granule& granule) noexcept {
  const Granule::Use use = granule.use;
  const bool is_copied = granule.backing == Backing::gigantic ? copies_gigantic : copies_hugetlb;
  if (use == Granule::Use::none || !is_hugetlb(granule.backing) || !is_copied) return 0;
  return use == Granule::Use::block ? round_up(granule.size, huge_page_bytes) : huge_page_bytes;
}

bool copy_all(std::size_t total_bytes) noexcept {
  mapped_bytes = total_bytes + round_up(total_bytes / huge_page_bytes * sizeof(iovec), huge_page_bytes);
  copies = static_cast<char*>(os::map_aligned(mapped_bytes, huge_page_bytes, PROT_READ | PROT_WRITE));
  if (copies == nullptr) return false;
  os::advise(copies, total_bytes, MADV_HUGEPAGE);
  originals = {reinterpret_cast<iovec*>(copies + total_bytes), 0};
  std::size_t used_bytes = 0;
  bool is_whole = true;
  page_map::for_each([&](void* start, const Granule& granule) {
    const iovec from{start, hugetlb_bytes_at(granule)};
    if (from.iov_len == 0 || from.iov_len > total_bytes - used_bytes) return;
    // Through the kernel, since another thread may free the block meanwhile.
    for (std::size_t done = 0; done < from.iov_len; done += huge_page_bytes) {
      const iovec source{static_cast<char*>(start) + done, huge_page_bytes},
          target{copies + used_bytes + done, huge_page_bytes};
      const long copied = os::call(SYS_process_vm_readv, os::call(SYS_gettid), &target, 1L, &source, 1L, 0L);
      if (copied < 0 && copied != -EFAULT) is_whole = false;
      if (copied != huge_page_bytes) return;
    }
    originals = {originals.data(), originals.size() + 1};
    originals.back() = from;
    used_bytes += from.iov_len;
  });
  return is_whole;
}

}  // namespace

void prepare() noexcept {
  if (std::ranges::all_of(config.page_sources, [](PageSource source) { return source == PageSource::thp; })) return;
  std::size_t hugetlb_bytes = 0, gigantic_bytes = 0, pool_gigantic_bytes = 0;
  bool has_small_blocks = false;
  copies_hugetlb = copies_gigantic = true;
  page_map::for_each([&](const void*, const Granule& granule) {
    const std::size_t bytes = hugetlb_bytes_at(granule);
    (granule.backing == Backing::gigantic ? gigantic_bytes : hugetlb_bytes) += bytes;
    if (granule.backing == Backing::gigantic) pool_gigantic_bytes += round_down(bytes, GiB);
    has_small_blocks = has_small_blocks || (bytes != 0 && granule.use != Granule::Use::block);
  });
  copies_hugetlb = hugetlb_bytes != 0 && machine::spare_hugetlb_bytes(huge_page_bytes) < hugetlb_bytes;
  copies_gigantic = gigantic_bytes != 0 && machine::spare_hugetlb_bytes(GiB) < pool_gigantic_bytes;
  const std::size_t total_bytes = (copies_hugetlb ? hugetlb_bytes : 0) + (copies_gigantic ? gigantic_bytes : 0);
  if (total_bytes == 0) return;
  // Other threads go on changing libc's own objects among the small blocks, and the child needs those as they end up.
  const bool may_go_stale = copies_hugetlb && has_small_blocks && !libc::is_single_threaded();
  if (!may_go_stale && total_bytes <= machine::first_memory_bytes() / 4 && copy_all(total_bytes)) return;
  static constinit WarnOnce warn_once;
  warn_once("the hugetlb pool is short and ", Bytes{total_bytes},
            " cannot be copied, so a forked child may get SIGBUS; HUGEFIRST_PAGES=thp avoids that");
}

void finish_in_parent() noexcept {
  if (copies != nullptr) os::unmap(std::exchange(copies, nullptr), mapped_bytes);
  originals = {};
}

void finish_in_child() noexcept {
  if (copies == nullptr) return;
  for (const iovec& original : originals) {
    Granule& granule = page_map::at(original.iov_base);
    const bool has_moved = hugetlb_bytes_at(granule) == original.iov_len &&
                           os::move_pages(copies, original.iov_len, original.iov_base, original.iov_len) == 0;
    if (!has_moved) os::unmap(copies, original.iov_len);
    // An extent stays as it is in the table: its pages are never given back.
    if (has_moved && granule.use == Granule::Use::block) {
      granule.backing = Backing::thp;
      granule.is_proved = false;
    }
    copies += original.iov_len;
    mapped_bytes -= original.iov_len;
  }
  finish_in_parent();
}

}  // namespace hf::hugetlb_fork
