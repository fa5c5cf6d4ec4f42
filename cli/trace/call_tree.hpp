// Every distinct stack of a job, each a node whose parent is its caller. Processes that run one binary share nodes.
#pragma once

#include <tsl/robin_map.h>
#include <tsl/robin_set.h>

#include <bit>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "cli/common/failure.hpp"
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

  static constexpr std::size_t max_nodes = 30'000'000;

  CallTree() = default;
  CallTree(const CallTree&) = delete;
  CallTree& operator=(const CallTree&) = delete;
  ~CallTree() = default;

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
    if (nodes_.size() > max_nodes) {
      throw Failure(
          1, "the traces have over {} million distinct frames in their stacks; report on fewer, or sample more rarely",
          max_nodes / 1'000'000);
    }
    nodes_.push_back({caller, frame});
    const auto [entry, is_new] = ids_.insert(static_cast<StackId>(nodes_.size() - 1));
    if (!is_new) nodes_.pop_back();
    return *entry;
  }

  // A frame with this name, for memory that no call stands for.
  StackId label(const std::string& name, StackId caller = root) {
    Binary binary;
    binary.path = name;
    binary.is_label = true;
    return called_by(caller, {number_of(binary), 0});
  }

  std::size_t size() const { return nodes_.size(); }
  const Node& operator[](StackId stack) const { return nodes_[stack]; }

  // Null for generated code and for a module that a cut trace no longer names.
  const Binary* binary(std::uint32_t number) const { return binaries_[number]; }

 private:
  // The table holds only numbers, and compares the nodes that they stand for.
  struct ByNode {
    const std::deque<Node>* nodes;

    std::pair<std::uint64_t, std::uint64_t> key(StackId id) const {
      return {(*nodes)[id].caller, std::bit_cast<std::uint64_t>((*nodes)[id].frame)};
    }
    std::size_t operator()(StackId id) const { return MixedHash()(key(id)); }
  };
  struct SameNode {
    ByNode by;

    bool operator()(StackId a, StackId b) const { return by.key(a) == by.key(b); }
  };

  std::map<Binary, std::uint32_t> numbers_;
  std::vector<const Binary*> binaries_{nullptr, nullptr};
  std::deque<Node> nodes_{Node{}};
  tsl::robin_set<StackId, ByNode, SameNode> ids_{0, ByNode{&nodes_}, SameNode{{&nodes_}}};
};

}  // namespace hf::cli
