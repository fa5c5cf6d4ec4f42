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
  std::string function;  // "module+0x1a2b" where no name is known, and "name (job.py:12)" in Python.
  std::string module, file;
  int line = 0;
  bool is_inlined = false, is_named = false;
  enum class Kind { native, interpreter, python_library, python_user } kind = Kind::native;

  bool is_python() const { return kind >= Kind::python_library; }

  auto operator<=>(const Symbol&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

using Frames = std::vector<const Symbol*>;  // Innermost first.

class Symbols {
 public:
  // The interpreter's own C frames are left out of a stack that has Python frames, unless they are asked for.
  explicit Symbols(const CallTree& tree, bool keeps_interpreter = false)
      : tree_(tree), keeps_interpreter_(keeps_interpreter) {}

  const CallTree& tree() const { return tree_; }
  bool keeps_interpreter() const { return keeps_interpreter_; }
  Frames frames_of(StackId stack);

  // What identifies a site in a report: the call that entered the plumbing, if any, and `depth` frames above it.
  // In Python: the library's call, if any, and `depth` lines of the user's own code.
  Frames site_of(StackId stack, std::size_t depth);

  // Why the frames that were asked for in some binaries have no names.
  const std::vector<std::string>& problems() const { return problems_; }

 private:
  const Frames& at(trace::Frame frame);
  bool has_python(StackId stack) const;
  Frames python_site_of(StackId stack, std::size_t depth);
  DebugFile* file_of(std::uint32_t number);

  const CallTree& tree_;
  bool keeps_interpreter_;
  std::set<Symbol> symbols_;
  tsl::robin_map<std::uint64_t, Frames, MixedHash> frames_;
  std::map<std::uint32_t, std::unique_ptr<DebugFile>> files_;
  std::vector<std::string> problems_;
};

}  // namespace hf::cli
