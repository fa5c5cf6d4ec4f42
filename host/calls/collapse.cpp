#include "host/calls/collapse.hpp"

#include <sys/mman.h>

#include "host/calls/our_advice.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"

namespace hf::collapse {
namespace {

// Huge pages stay when the advice against them comes back.
int collapse_granule(Span granule) noexcept {
  int error = os::advise(granule.data(), granule.size(), os::advice_collapse);
  if (error != EINVAL || (marks::in(granule)&marks::programs_normal) != 0 || !host::may_have_our_advice(granule))
    return error;
  // The background thread may withdraw its advice in between.
  for (int attempt = 0; attempt < 3 && error == EINVAL; ++attempt) {
    os::advise(granule.data(), granule.size(), MADV_HUGEPAGE);
    error = os::advise(granule.data(), granule.size(), os::advice_collapse);
  }
  os::advise(granule.data(), granule.size(), MADV_NOHUGEPAGE);
  return error;
}

}  // namespace

// As the kernel does, this goes on past a granule that fails.
long past_our_advice(Span pages) noexcept {
  const Span whole = pages.inner(page_table_span_bytes());
  if (!host::may_have_our_advice(pages) || !os::knows_advice(os::advice_collapse) ||
      machine::is_thp_disabled_by_program() || (whole.empty() && (marks::in(pages)&marks::programs_normal) != 0)) {
    return -EINVAL;
  }
  int last_error = os::is_mapped(pages.data(), pages.size()) ? 0 : ENOMEM;
  for (std::uintptr_t start = whole.start; start < whole.end; start += page_table_span_bytes()) {
    if (const int error = collapse_granule({start, start + page_table_span_bytes()})) last_error = error;
  }
  return -last_error;
}

}  // namespace hf::collapse
