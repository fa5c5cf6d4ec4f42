#include "host/common/nodes.hpp"

#include <linux/mempolicy.h>

#include <atomic>

#include "os/libc.hpp"
#include "os/numa.hpp"
#include "os/warn.hpp"
#include "runtime/marks.hpp"
#include "runtime/page_map.hpp"
#include "runtime/thread_state.hpp"

namespace hf::nodes {
namespace {

// glibc maps a block afresh unless it has unmapped a longer one before, and always above this size.
constexpr std::size_t max_reused_bytes = 32 * MiB + max_page_bytes;
constinit std::atomic<std::size_t> longest_freed_bytes = 0;

constinit PerSpace<std::array<std::atomic<std::uint64_t>, counted_nodes>> measured_bytes{};

// Such a huge page came in with a neighbour's first byte.
bool shares_huge_pages(Span pages) noexcept { return (marks::in(pages)&marks::our_advice) != 0; }

}  // namespace

Owner owner_for(std::size_t size) noexcept {
  if (!numa::has_several_nodes()) return Owner::anybody;
  if (size > longest_freed_bytes.load(std::memory_order_relaxed)) return Owner::nobody;
  const std::size_t thread = to_number(&this_thread) / min_page_bytes;
  return static_cast<Owner>((thread * max_nodes + numa::current_node()) * 2 + 1);
}

void note_freed(std::size_t size) noexcept {
  if (size <= max_reused_bytes && size > longest_freed_bytes.load(std::memory_order_relaxed))
    longest_freed_bytes.store(size, std::memory_order_relaxed);
}

void place(Span pages, Placement placement) noexcept {
  if (placement.is_chosen()) note_refusal(numa::place(pages, placement), placement);
}

void note_refusal(int error, Placement placement) noexcept {
  static constinit WarnOnce warn_once;
  if (error == EINVAL && placement.kind == Placement::Kind::node) {
    warn_once("a rule has numa=", placement.node, ", and this process may use no node of that number");
  } else if (error != 0) {
    warn_once("a rule's numa= has no effect: ", libc::error_text(error));
  }
}

void adapt_binding(Span pages, long& mode, long& flags) noexcept {
  if (pages.empty()) return;
  numa::note_own_placement();
  if (shares_huge_pages(pages)) flags |= MPOL_MF_MOVE;
  // The first touch would raise SIGBUS if those nodes had no page left in the pool.
  const Span block = page_map::block_around(pages.start);
  if (!block.empty() && is_hugetlb(page_map::at(block.data()).backing) && mode == MPOL_BIND) mode = MPOL_PREFERRED;
}

void measure(Space space, Span range) noexcept {
  if (!numa::has_several_nodes()) return;
  BytesByNode found{};
  numa::measure(range, found);
  for (std::size_t node = 0; node < found.size(); ++node) {
    if (found[node] != 0) measured_bytes[space][node] += found[node];
  }
}

PerSpace<BytesByNode> measured() noexcept {
  PerSpace<BytesByNode> bytes{};
  for (const Space space : spaces) std::ranges::copy(measured_bytes[space], bytes[space].begin());
  return bytes;
}

void restart_in_child() noexcept {
  for (const Space space : spaces) std::ranges::fill(measured_bytes[space], 0);
}

}  // namespace hf::nodes
