#include "os/numa.hpp"

#include <linux/mempolicy.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "os/descriptors.hpp"
#include "os/file.hpp"
#include "os/remembered.hpp"

namespace hf::numa {
namespace {

// The kernel reads one bit fewer than it is told.
constexpr std::size_t set_bits = max_nodes + 1;

constinit Set starting_cpus;
constinit std::atomic<bool> has_own_placement = false;

[[gnu::noinline]] Set read_list(std::string_view name) noexcept {
  std::array<char, KiB> buffer{};
  return parse_list(os::read_file_aside(Text<64>("/sys/devices/system/node/", name).c_str(), buffer));
}

Set allowed_nodes() noexcept {
  Set nodes;
  os::call(SYS_get_mempolicy, nullptr, &nodes, set_bits, nullptr, MPOL_F_MEMS_ALLOWED);
  return nodes;
}

struct KernelPolicy {
  int mode = MPOL_PREFERRED;  // With no node, that means the local one.
  Set nodes;
};

KernelPolicy policy_for(Placement placement) noexcept {
  KernelPolicy policy;
  if (placement.kind == Placement::Kind::node) policy.nodes[placement.node] = true;
  if (placement.kind != Placement::Kind::interleave) return policy;
  // A node without CPUs is a GPU's memory, or a slower tier.
  const Set allowed = allowed_nodes(), near = allowed & read_list("has_cpu");
  return {MPOL_INTERLEAVE, near.any() ? near : allowed};
}

}  // namespace

Set parse_list(std::string_view list) noexcept {
  Set members;
  for (list = trim(list); !list.empty();) {
    std::string_view range = take_until(list, ",");
    const std::uint64_t low = parse_number(take_until(range, "-")).value_or(members.size());
    for (std::uint64_t each = low; each <= parse_number(range).value_or(low) && each < members.size(); ++each)
      members[each] = true;
  }
  return members;
}

bool has_several_nodes() noexcept {
  static constinit Remembered answer;
  return answer.get([] { return read_list("has_memory").count() > 1; });
}

void note_starting_cpus() noexcept { os::call(SYS_sched_getaffinity, 0, sizeof starting_cpus, &starting_cpus); }

bool is_spread() noexcept {
  static constinit Remembered answer;
  return has_several_nodes() && (has_own_placement.load(std::memory_order_relaxed) || answer.get([] {
           const Set own = read_list(Text<32>("node", current_node(), "/cpulist").view());
           return starting_cpus.none() || (starting_cpus & ~own).any();
         }));
}

void note_own_placement() noexcept { has_own_placement = true; }

unsigned current_node() noexcept {
  unsigned node = 0;
  os::call(SYS_getcpu, nullptr, &node, nullptr);
  return node;
}

bool is_unrestricted() noexcept {
  int mode = -1;
  os::call(SYS_get_mempolicy, &mode, nullptr, 0L, nullptr, 0L);
  return mode == MPOL_DEFAULT && (read_list("has_memory") & ~allowed_nodes()).none();
}

int place(Span pages, Placement placement) noexcept {
  const KernelPolicy policy = policy_for(placement);
  return os::error_in(
      os::call(SYS_mbind, pages.start, pages.size(), policy.mode, &policy.nodes, set_bits, MPOL_MF_MOVE));
}

ThreadPlacement::ThreadPlacement(Placement placement) noexcept {
  if (!placement.is_chosen()) return;
  int mode = 0;
  const KernelPolicy policy = policy_for(placement);
  error_ = os::error_in(os::call(SYS_get_mempolicy, &mode, &old_nodes_, set_bits, nullptr, 0L));
  if (error_ == 0) error_ = os::error_in(os::call(SYS_set_mempolicy, policy.mode, &policy.nodes, set_bits));
  if (error_ == 0) old_mode_ = mode;
}

ThreadPlacement::~ThreadPlacement() {
  if (old_mode_) os::call(SYS_set_mempolicy, *old_mode_, &old_nodes_, set_bits);
}

std::optional<std::uint16_t> node_of_pci_device(int domain, int bus, int device) noexcept {
  Text<64> path("/sys/bus/pci/devices/");
  const auto put_hexadecimal = [&](int number, int digits) {
    while (digits-- > 0) path("0123456789abcdef"[static_cast<unsigned>(number) >> 4 * digits & 15U]);
  };
  put_hexadecimal(domain, 4), path(':'), put_hexadecimal(bus, 2), path(':'), put_hexadecimal(device, 2);
  std::array<char, 16> buffer{};
  const auto node = parse_number(trim(os::read_file_aside(path(".0/numa_node").c_str(), buffer)));
  return node && *node < max_nodes ? std::optional(static_cast<std::uint16_t>(*node)) : std::nullopt;
}

void measure(Span range, std::span<std::uint64_t> bytes_by_node) noexcept {
  constexpr std::size_t max_samples = 128;
  const Span pages = range.outer(page_bytes);
  const std::size_t count = pages.size() / page_bytes, samples = std::min(count, max_samples);
  if (samples == 0) return;
  std::array<std::uintptr_t, max_samples> places{};
  std::array<int, max_samples> nodes{};
  // Each at another place in its part, or they would keep step with interleaving.
  for (std::size_t i = 0; i < samples; ++i)
    places[i] = pages.start + (i * count + (i * 0x9e3779b97f4a7c15 >> 16U) % count) / samples * page_bytes;
  if (os::call(SYS_move_pages, 0, samples, places.data(), nullptr, nodes.data(), 0) != 0) return;
  for (const int node : std::span(nodes).first(samples)) {
    if (static_cast<std::size_t>(node) < bytes_by_node.size())
      bytes_by_node[static_cast<std::size_t>(node)] += pages.size() / samples;
  }
}

}  // namespace hf::numa
