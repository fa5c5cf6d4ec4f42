// Which of a JVM's mappings are its heap.
//
// The JVM reserves the heap as one inaccessible range, and maps over parts of it as it grows. With compressed pointers
// it puts the range below 32 GiB, where nothing else of its own lies. Otherwise it is larger than any of the others.
#pragma once

#include <vector>

#include "cli/trace/replay.hpp"
#include "core/span.hpp"

namespace hf::cli {

class JavaHeap {
 public:
  explicit JavaHeap(CallTree& tree) : tree_(tree) {}

  static constexpr std::string_view name = "[Java heap]";

  // The stack that a new mapping counts under.
  StackId stack_of(const Event& map) {
    const Binary* const caller =
        map.stack() != CallTree::root ? tree_.binary(tree_[map.stack()].frame.module) : nullptr;
    if (caller == nullptr || !caller->path.ends_with("/libjvm.so")) return map.stack();
    const Span span{map.addresses[0], map.addresses[0] + map.size()};
    if (span.size() > 4 * GiB && (map.numbers[2] & trace::mapped_inaccessible) != 0 && !is_reserved(span))
      reserved_.push_back(span);
    return span.end <= 32 * GiB || is_reserved(span) ? tree_.label(std::string(name)) : map.stack();
  }

 private:
  bool is_reserved(Span span) const {
    return std::ranges::any_of(reserved_, [&](Span each) { return (each & span).size() == span.size(); });
  }

  CallTree& tree_;
  std::vector<Span> reserved_;
};

}  // namespace hf::cli
