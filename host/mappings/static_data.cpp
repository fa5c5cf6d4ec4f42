#include "host/mappings/static_data.hpp"

#include <link.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "host/mappings/mappings.hpp"
#include "os/loader.hpp"

namespace hf::mappings {
namespace {

// Few modules have whole granules of zeros.
using Segments = std::array<Span, 64>;
constinit Segments noted{}, found{};
constinit unsigned long long changes_seen = 0;
constinit bool may_walk = true;

bool has(const Segments& segments, Span span) noexcept {
  return std::ranges::any_of(segments, [&](Span each) { return each.start == span.start && each.end == span.end; });
}

int find_zeros(dl_phdr_info* module, std::size_t /*size*/, void* /*data*/) noexcept {
  for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_W)) continue;
    const std::uintptr_t start = module->dlpi_addr + segment.p_vaddr;
    const Span zeros = Span{start + segment.p_filesz, start + segment.p_memsz}.inner(page_bytes);
    if (zeros.inner(huge_page_bytes).empty() || loader::own_code.contains(zeros.data())) continue;
    if (auto* const place = std::ranges::find_if(found, &Span::empty); place != found.end()) *place = zeros;
  }
  return 0;
}

int count_changes(dl_phdr_info* first, std::size_t /*size*/, void* changes) noexcept {
  *static_cast<unsigned long long*>(changes) = first->dlpi_adds + first->dlpi_subs;
  return 1;
}

void replace_noted_by_found() noexcept {
  for (const Span span : noted) {
    if (!has(found, span)) ranges.erase(span);
  }
  for (const Span span : found) {
    if (!has(noted, span)) ranges.put({span});
  }
  noted = std::exchange(found, {});
}

}  // namespace

void note_static_data() noexcept {
  {
    // First, so that no fork comes while we hold the loader's lock.
    const Access access;
    if (!access || !may_walk) return;
    unsigned long long changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    if (std::exchange(changes_seen, changes) == changes) return;
    dl_iterate_phdr(find_zeros, nullptr);
    replace_noted_by_found();
  }
  call_helper(0);
}

void leave_static_data_in_child() noexcept {
  may_walk = false;
  if (const Access access; access) replace_noted_by_found();
}

}  // namespace hf::mappings
