// Every distinct stack of a job, each a node whose parent is its caller. Processes that run one binary share nodes.
#pragma once

#include <tsl/robin_map.h>

#include <bit>
#include <cstdint>
#include <map>
#include <vector>

#include "cli/trace/trace_file.hpp"

namespace hf::cli {

// The tables take their slots from a hash's low bits.
struct MixedHash {
  std::size_t operator()(std::uint64_t key) const noexcept {
    const __uint128_t product = __uint128_t{key} * 0x9e3779b97f4a7c15;
    return static_cast<std::size_t>(product ^ product >> 64U);
  }
  std::size_t operator()(const std::pair<std::uint64_t, std::uint64_t>& key) const noexcept {
    return (*this)((*this)(key.first) ^ key.second);
  }
};

using StackId = std::uint32_t;

class CallTree {
 public:
  static constexpr StackId root = 0;
  static constexpr std::uint32_t generated_code = 0, unknown_binary = 1;

  struct Node {
    StackId caller;
    trace::Frame frame;  // Its module is the number of a binary.
  };

  std::uint32_t number_of(const Binary& binary) {
    const auto [entry, is_new] = numbers_.try_emplace(binary, binaries_.size());
    if (is_new) binaries_.push_back(&entry->first);
    return entry->second;
  }

  StackId called_by(StackId caller, trace::Frame frame) {
    const auto [entry, is_new] = ids_.try_emplace({caller, std::bit_cast<std::uint64_t>(frame)}, nodes_.size());
    if (is_new) nodes_.push_back({caller, frame});
    return entry->second;
  }

  const Node& operator[](StackId stack) const { return nodes_[stack]; }

  // Null for generated code and for a module that a cut trace no longer names.
  const Binary* binary(std::uint32_t number) const { return binaries_[number]; }

 private:
  std::map<Binary, std::uint32_t> numbers_;
  std::vector<const Binary*> binaries_{nullptr, nullptr};
  tsl::robin_map<std::pair<std::uint64_t, std::uint64_t>, StackId, MixedHash> ids_;
  std::vector<Node> nodes_{Node{}};
};

}  // namespace hf::cli
