// Stacks with names.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cli/trace/call_tree.hpp"
#include "cli/trace/name_sources.hpp"

namespace hf::cli {

// Equal ones are one object, so they compare by address.
struct Symbol {
  std::string function;  // "module+0x1a2b" where no name is known, and "name (job.py:12)" in Python.
  std::string module, file;
  int line = 0;
  bool is_inlined = false, is_named = false;
  // A script's frame is a line of Python, or a function that a JIT compiler has named.
  enum class Kind { native, interpreter, script_library, script_user } kind = Kind::native;
  std::string source{};  // The line itself, in a notebook's cell.

  bool is_script() const { return kind >= Kind::script_library; }

  auto operator<=>(const Symbol&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

using Frames = std::vector<const Symbol*>;  // Innermost first.

class Symbols {
 public:
  // The interpreter's own C frames are left out of a stack that has Python frames, unless they are asked for.
  explicit Symbols(const CallTree& tree, bool keeps_interpreter = false, NamePlaces places = {})
      : tree_(tree), keeps_interpreter_(keeps_interpreter), sources_(std::move(places)) {}

  const CallTree& tree() const { return tree_; }
  bool keeps_interpreter() const { return keeps_interpreter_; }
  Frames frames_of(StackId stack);

  // What identifies a site in a report: the call that entered the plumbing, if any, and `depth` frames above it.
  // In a script: the library's call, if any, and `depth` lines of the user's own code.
  Frames site_of(StackId stack, std::size_t depth);

  const std::vector<std::string>& problems() const { return sources_.problems(); }

  // Looks up every frame of the tree, and returns those that were not stored before.
  const StoredNames& name_all();

 private:
  const Frames& at(trace::Frame frame);
  Symbol python_symbol(const Binary& code, std::uint32_t line) const;
  bool has_python(StackId stack) const;
  bool has_script(StackId stack);
  Frames script_site_of(StackId stack, std::size_t depth);

  const CallTree& tree_;
  bool keeps_interpreter_;
  NameSources sources_;
  std::set<Symbol> symbols_;
  tsl::robin_map<std::uint64_t, Frames, MixedHash> frames_;
};

}  // namespace hf::cli
