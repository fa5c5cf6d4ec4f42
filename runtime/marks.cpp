#include "runtime/marks.hpp"

#include "runtime/page_map.hpp"

namespace hf::marks {
namespace {

// Most programs never cause one, and then nothing has to be looked up.
constinit std::atomic<Set> ever_set = 0;

bool add_entries(Span span) noexcept {
  bool has_all = true;
  for (std::uintptr_t at = round_down(span.start, page_map::leaf_span_bytes); at < span.end;
       at += page_map::leaf_span_bytes) {
    has_all = page_map::find_or_add(to_pointer(at)) != nullptr && has_all;
  }
  return has_all;
}

}  // namespace

void set(Span span, Set marks) noexcept {
  if (marks == 0 || span.empty()) return;
  if ((marks & advice) != 0) add_entries(span);
  if ((ever_set & marks) != marks) ever_set |= marks;
  page_map::for_each_in(span, [&](Span, Granule& granule) {
    if ((granule.marks & marks) != marks) granule.marks |= marks;
  });
}

void clear(Span span, Set marks) noexcept {
  if ((ever_set & marks) == 0) return;
  page_map::for_each_in(span.inner(huge_page_bytes), [&](Span, Granule& granule) {
    if ((granule.marks & marks) != 0) granule.marks &= static_cast<Set>(~marks);
  });
}

Set in(Span span) noexcept {
  Set found = 0;
  if (ever_set != 0) page_map::for_each_in(span, [&](Span, const Granule& granule) { found |= granule.marks; });
  return found;
}

bool begin(Span granules) noexcept {
  clear(granules, changed | advice);
  return add_entries(granules);
}

}  // namespace hf::marks
