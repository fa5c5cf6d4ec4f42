// Stacks with names.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cli/trace/call_tree.hpp"
#include "cli/trace/debug_file.hpp"

namespace hf::cli {

// Equal ones are one object, so they compare by address.
struct Symbol {
  std::string function;  // "module+0x1a2b" where no name is known.
  std::string module, file;
  int line = 0;
  bool is_inlined = false, is_named = false;

  auto operator<=>(const Symbol&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

using Frames = std::vector<const Symbol*>;  // Innermost first.

class Symbols {
 public:
  explicit Symbols(const CallTree& tree) : tree_(tree) {}

  Frames frames_of(StackId stack);

  // What identifies a site in a report: the call that entered the plumbing, if any, and `depth` frames above it.
  Frames site_of(StackId stack, std::size_t depth);

  // Why the frames that were asked for in some binaries have no names.
  const std::vector<std::string>& problems() const { return problems_; }

 private:
  const Frames& at(trace::Frame frame);
  DebugFile* file_of(std::uint32_t number);

  const CallTree& tree_;
  std::set<Symbol> symbols_;
  tsl::robin_map<std::uint64_t, Frames, MixedHash> frames_;
  std::map<std::uint32_t, std::unique_ptr<DebugFile>> files_;
  std::vector<std::string> problems_;
};

}  // namespace hf::cli
