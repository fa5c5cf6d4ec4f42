#pragma once

#include "runtime/marks.hpp"
#include "runtime/page_map.hpp"

namespace hf::host {

// Whether we may have chosen the size of some of these pages: in a heap, a large block, or the program's own mapping.
inline bool may_have_our_advice(Span pages) noexcept {
  return !pages.empty() && ((marks::in(pages)&marks::our_advice) != 0 || page_map::is_heap(pages.data()) ||
                            !page_map::block_around(pages.start).empty());
}

}  // namespace hf::host
