#include "gpu/cuda/pinned.hpp"

#include "core/device_sizes.hpp"
#include "gpu/cuda/driver_call.hpp"
#include "gpu/cuda/pinned_cache.hpp"
#include "gpu/cuda/pinning.hpp"
#include "gpu/pin_budget.hpp"
#include "gpu/shared_pages.hpp"
#include "host/common/nodes.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "os/warn.hpp"
#include "runtime/counters.hpp"
#include "trace/refusal.hpp"

namespace hf::pinned {
namespace {

constexpr unsigned int known_flags =
    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;

// Charges the block and makes the call, once more if giving back the cache could help.
template <class Make>
CUresult within_budget(const Block& block, bool& is_over_limit, Make make) noexcept {
  is_over_limit = !pinning::charge(block.charge, pin_budget::budget.limit_bytes());
  if (is_over_limit) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = cache.retrying(make);
  if (result != CUDA_SUCCESS) pin_budget::budget.refund(block.charge);
  return result;
}

CUresult report_refusal(std::size_t size) noexcept {
  static constinit WarnOnce warn_once;
  count(Space::pinned, Counter::limit_refusals);
  trace::refusal::last = {trace::Limit::pinned, pin_budget::budget.limit_bytes(), pin_budget::budget.used_bytes()};
  warn_once("HUGEFIRST_PIN_LIMIT refused ", Bytes{size}, ": ", Bytes{pin_budget::budget.used_bytes()}, " of ",
            Bytes{pin_budget::budget.limit_bytes()}, " are in use");
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult make_ours(Block& block, Pages pages) noexcept {
  const SharedPages shared = map_shared_pages(block.charge, pages);
  if (shared.start == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  // With unified addressing the driver's own blocks are portable and mapped, whatever their flags.
  const CUresult result =
      driver.cuMemHostRegister_v2(shared.start, block.size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  if (result != CUDA_SUCCESS) {
    os::unmap(shared.start, block.charge);
    return result;
  }
  block.address = to_number(shared.start);
  block.maker = Maker::us;
  block.flags |= shared.are_all_huge ? HUGEFIRST_BLOCK_HUGE : HUGEFIRST_BLOCK_FELL_BACK;
  return CUDA_SUCCESS;
}

CUresult make_drivers(Block& block, std::size_t alignment) noexcept {
  void* address = nullptr;
  const CUresult result = driver.cuMemHostAlloc(&address, block.size, driver_flags_of(block));
  block.address = to_number(address);
  if (result != CUDA_SUCCESS || is_aligned(address, alignment)) return result;
  driver.cuMemFreeHost(address);
  return CUDA_ERROR_INVALID_VALUE;
}

bool can_stand_in(const Block& block) noexcept {
  return (driver_flags_of(block) & CU_MEMHOSTALLOC_WRITECOMBINED) == 0 &&
         registering_locks_pages(block.context.device) &&
         device_attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, block.context.device) != 0;
}

// The most that a block may take, unless its policy promises huge pages.
std::size_t max_charge_for(std::size_t asked_bytes, Pages pages) noexcept {
  const std::size_t padded = asked_bytes + asked_bytes / 4;
  return pages == Pages::huge ? round_up(padded, huge_page_bytes)
                              : std::max(round_down(padded, page_bytes), round_up(asked_bytes, page_bytes));
}

CUresult obtain(Block& block, Pages pages, std::size_t alignment, std::size_t max_charge) noexcept {
  bool is_over_limit = false;
  // Where a whole huge page would waste too much, the block's end has normal ones.
  block.charge =
      round_up(block.size, round_up(block.size, huge_page_bytes) <= max_charge ? huge_page_bytes : page_bytes);
  if (pages != Pages::normal && block.charge >= huge_page_bytes && can_stand_in(block)) {
    const CUresult result = within_budget(block, is_over_limit, [&] { return make_ours(block, pages); });
    if (is_over_limit && pages == Pages::huge) return report_refusal(block.size);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) return result;
    if (pages == Pages::huge) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (pages != Pages::normal) block.flags |= HUGEFIRST_BLOCK_FELL_BACK;
  block.charge = round_up(block.size, page_bytes);
  const CUresult result = within_budget(block, is_over_limit, [&] { return make_drivers(block, alignment); });
  return is_over_limit ? report_refusal(block.size) : result;
}

// A policy or a cpuset of the user's comes first.
Placement placement_near(CUdevice device) noexcept {
  if (!numa::has_several_nodes() || !numa::is_unrestricted()) return {};
  // Since CUDA 12.2, and -1 where the driver does not know.
  constexpr int host_numa_id = 134;
  int node = -1;
  if (driver.cuDeviceGetAttribute(&node, static_cast<CUdevice_attribute>(host_numa_id), device) == CUDA_SUCCESS &&
      static_cast<std::size_t>(node) < max_nodes) {
    return {Placement::Kind::node, static_cast<std::uint16_t>(node)};
  }
  const auto by_bus = numa::node_of_pci_device(device_attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device),
                                               device_attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device),
                                               device_attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device));
  return by_bus ? Placement{Placement::Kind::node, *by_bus} : Placement{};
}

void measure(const Block& block, Pages pages) noexcept {
  nodes::measure(Space::pinned, Span::of(to_pointer(block.address), block.size));
  const auto residency =
      pages != Pages::normal ? machine::measure(to_pointer(block.address), block.size) : std::nullopt;
  if (!residency) return;
  count(Space::pinned, Counter::measured_bytes, residency->resident_bytes);
  count(Space::pinned, Counter::measured_huge_bytes, residency->huge_bytes);
}

DriverAllocation allocate_basic(const hugefirst_request& request, const AllocationCall& call,
                                Placement placement) noexcept {
  if (!call.context || (call.flags & ~known_flags) != 0 || request.size == 0 || request.size > max_block_bytes) {
    // For the driver's own error.
    void* address = nullptr;
    return {driver.cuMemHostAlloc(&address, request.size, call.flags), address};
  }
  const Policy policy{request.policy};
  // The driver aligns a small block to no more than a page, and ours start on a huge one.
  const Pages pages =
      request.alignment > page_bytes ? Pages::huge : pages_for(policy, request.size, config.threshold_bytes);
  const unsigned int flags = call.flags | (policy.is_p2p() ? CU_MEMHOSTALLOC_PORTABLE : 0U);
  const bool owns_pages = policy.is_p2p() && request.size >= page_bytes;
  Block block{.size = owns_pages ? round_up(request.size, page_bytes) : request.size,
              .context = call.context,
              .policy = policy,
              .flags = policy.is_p2p() ? std::uint32_t{HUGEFIRST_BLOCK_P2P} : 0,
              .variant = flags | static_cast<std::uint32_t>(pages) << 3U | (policy.is_p2p() ? 32U : 0U),
              .forks = forks,
              .placement = placement.number(),
              .is_reusable = !policy.is_off() && cache.is_on()};

  const std::size_t max_charge = max_charge_for(request.size, pages);
  const BlockCache::Reuse reuse = Cache::reuse(block, request.alignment, max_charge);
  if (reuse.block) return Cache::hand_out(*reuse.block, true);
  const std::size_t roomy_size =
      std::min(round_up(device_sizes::pinned_class_of(block.size), owns_pages ? page_bytes : 1), max_charge);
  const Budget& budget = pin_budget::budget;
  const bool has_room =
      round_up(roomy_size, huge_page_bytes) <= saturating_minus(budget.limit_bytes(), budget.used_bytes());
  if (reuse.was_near_miss && has_room) block.size = roomy_size;

  const numa::ThreadPlacement placed(placement.is_chosen() || policy.is_off() ? placement
                                                                              : placement_near(call.context.device));
  if (placement.is_chosen()) nodes::note_refusal(placed.error(), placement);
  if (const CUresult result = obtain(block, pages, request.alignment, max_charge); result != CUDA_SUCCESS)
    return {result};
  if (config.reports()) measure(block, pages);
  Cache::account_live(block);
  return Cache::hand_out(block);
}

DriverAllocation register_for_program(const AllocationCall& call, Policy policy) noexcept {
  const std::uintptr_t start = to_number(call.host_address);
  if (!call.context || start == 0 || call.size == 0 || call.size > max_block_bytes) return forward_call(call);
  if (const auto other = pinned_blocks.find_overlap(start, call.size)) {
    // The driver would call one of ours already registered, and its own invalid.
    return other->maker == Maker::us ? DriverAllocation{CUDA_ERROR_INVALID_VALUE} : forward_call(call);
  }
  pinning::unpin(start, call.size, pinning::Which::watched);
  const Block block{.address = start,
                    .size = call.size,
                    .charge = round_up(start + call.size, page_bytes) - round_down(start, page_bytes),
                    .context = call.context,
                    .policy = policy,
                    .maker = Maker::the_program};
  bool is_over_limit = false;
  void* address = nullptr;
  const CUresult result = within_budget(block, is_over_limit, [&] { return call.forward(address); });
  if (result != CUDA_SUCCESS) return {is_over_limit ? report_refusal(call.size) : result};
  Cache::account_live(block);
  count(Space::pinned, Counter::registrations);
  return {CUDA_SUCCESS, address};
}

}  // namespace

DriverAllocation allocate(const hugefirst_request& request, const AllocationCall& call, Placement placement) noexcept {
  return request.call == HUGEFIRST_CALL_PLAIN ? allocate_basic(request, call, placement)
                                              : register_for_program(call, Policy{request.policy});
}

CUresult release(void* address, const ReleaseCall& call) noexcept {
  using State = BlockCache::Freeing::State;
  const auto [state, block] = pinned_blocks.begin_free(to_number(address));
  if (state == State::was_freed || (state == State::unknown && settled::is_hidden(to_number(address)))) {
    return call.forward(to_pointer(unknown_address));
  }
  if (state == State::unknown) {
    const CUresult result = call.forward(address);
    if (result == CUDA_SUCCESS) pinning::note_unregistered(to_number(address));
    return result;
  }

  const bool is_free = call.kind == ReleaseCall::Kind::basic;
  if (is_free && cache.keep(block)) return CUDA_SUCCESS;
  return Cache::release(block, [&, &block = block] {
    return block.maker != Maker::us ? call.forward(address) : is_free ? Cache::free(block) : CUDA_ERROR_INVALID_VALUE;
  });
}

void start() noexcept {
  if (config.pin_limit.is_set()) pin_budget::budget.set_limit(config.pin_limit.of(machine::memory_bytes()));
}

void note_fork() noexcept { ++forks; }

void forget_context(const Context& context) noexcept { Cache::forget_context(context); }

}  // namespace hf::pinned
