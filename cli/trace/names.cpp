#include "cli/trace/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csetjmp>

#include "core/size.hpp"
#include "core/text.hpp"

// libsupc++'s demangler, which hands its text over in pieces.
extern "C" int __gcclibcxx_demangle_callback(const char* name, void (*take)(const char*, std::size_t, void*),
                                             void* data);

namespace hf::cli {
namespace {

// Only the start of a long one: nested templates can double a name's length with every few letters.
std::string demangle(const char* mangled) {
  static std::string text;
  static std::jmp_buf enough;
  text.clear();
  const auto take = [](const char* piece, std::size_t length, void* /*data*/) {
    // The demangler is C, and has only its stack.
    if (text.append(piece, length).size() > 64 * KiB) std::longjmp(enough, 1);  // NOLINT(cert-err52-cpp)
  };
  if (setjmp(enough) != 0) return text;  // NOLINT(cert-err52-cpp)
  return __gcclibcxx_demangle_callback(mangled, take, nullptr) == 0 ? text : "";
}

bool is_allocator_wrapper(std::string_view function) {
  std::string lower(function);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  constexpr std::array endings = {"malloc",        "malloc0", "malloc_n", "calloc",      "realloc",
                                  "memalign",      "strdup",  "strndup",  "::alloc_cpu", "allocator::allocate",
                                  "aligned_alloc", "_zalloc"};
  constexpr std::array starts = {"alloc::", "__rust_", "__rdl_", "_rjem_", "je_", "mi_", "_mi_"};
  return std::ranges::any_of(endings, [&](const char* end) { return lower.ends_with(end); }) ||
         std::ranges::any_of(starts, [&](const char* start) { return function.starts_with(start); });
}

// The brackets in an operator's name open and close nothing.
std::size_t operator_length(std::string_view text) {
  constexpr std::string_view word = "operator";
  if (!text.starts_with(word)) return 0;
  const std::string_view rest = after(text, word.size());
  for (const std::string_view name : {"()", "[]", " new[]", " delete[]", " "}) {
    if (rest.starts_with(name)) return word.size() + name.size();
  }
  // Only an operator that starts with '<' has one in it. Any other opens the template arguments.
  const std::string_view letters = rest.starts_with('<') ? "<=>" : ">=!+-*/%&|^~,";
  return word.size() + first(rest, rest.find_first_not_of(letters)).size();
}

std::string without_brackets(std::string_view text) {
  std::string name;
  for (int depth = 0; !text.empty();) {
    std::size_t length = std::max<std::size_t>(operator_length(text), text.starts_with("->") ? 2 : 1);
    const char letter = length == 1 ? text[0] : '\0';
    const auto noise = {"(anonymous namespace)::", "__cxx11::", " const", " volatile", " &&", " &"};
    const auto* const found = std::ranges::find_if(noise, [&](const char* part) { return text.starts_with(part); });
    if (found != noise.end()) {
      length = std::string_view(*found).size();
    } else if (letter == '<' || letter == '(' || letter == '[') {
      ++depth;
    } else if (letter == '>' || letter == ')' || letter == ']') {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0 && letter == ' ') {
      // What came before was the return type, unless only brackets follow.
      if (text.find_first_of("<[") != 1) name.clear();
    } else if (depth == 0) {
      name += first(text, length);
    }
    text = after(text, length);
  }
  return name;
}

}  // namespace

std::string short_name(const char* symbol) {
  std::string_view text = symbol;
  if (!text.starts_with("_Z")) {
    // Debug information gives a template's name with its arguments. Symbols may have a version.
    if (text.find('<') != std::string_view::npos) return without_brackets(text);
    for (const std::string_view suffix : {"@", ".cold", ".part.", ".isra.", ".constprop.", ".lto_priv."}) {
      text = first(text, text.find(suffix));
    }
    return std::string(text);
  }
  const std::string mangled(first(text, text.find('@')));
  const std::string name = without_brackets(demangle(mangled.c_str()));
  return name.empty() ? mangled : name;
}

bool is_plumbing(std::string_view function, std::string_view module, std::string_view file) {
  constexpr std::array functions = {"operator new",     "std::",      "__gnu_cxx::",  "__cudart",
                                    "libcudart_static", "cudaMalloc", "cudaHostAlloc"};
  constexpr std::array modules = {"libcudart", "libcuda.so", "libstdc++", "libc++"};
  // With little debug information, an inlined function has no namespace.
  return is_allocator_wrapper(function) || file.find("/include/c++/") != std::string_view::npos ||
         std::ranges::any_of(functions, [&](const char* start) { return function.starts_with(start); }) ||
         std::ranges::any_of(modules, [&](const char* start) { return module.starts_with(start); });
}

// V8 writes "JS:*load /srv/app.js:3:14", with a mark for the compiler's tier. The JVM writes "void App.load(int)".
GeneratedName generated_name(std::string_view name) {
  std::string_view rest = name;
  if (is_any_of(take_until(rest, ":"), {"JS", "LazyCompile", "Function", "Script", "Eval", "InterpretedFunction"})) {
    rest = after(rest, rest.find_first_not_of("~^+*'"));
    const std::string_view function = take_until(rest, " ");
    const bool is_library = rest.starts_with("node:") || rest.find("/node_modules/") != std::string_view::npos;
    return {
        fmt::format("{} ({})", function.empty() ? "<anonymous>" : function, base_name(first(rest, rest.rfind(':')))),
        true, is_library};
  }
  std::string_view method = first(name, name.find('('));
  method = after(method, method.rfind(' ') + 1);
  if (!name.ends_with(')') || method.find('.') == std::string_view::npos) return {std::string(name)};
  return {std::string(method), true,
          method.starts_with("java.") || method.starts_with("jdk.") || method.starts_with("sun.")};
}

bool is_python_library(std::string_view path) {
  constexpr std::array folders = {"/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"};
  // Generated code, such as a dataclass's, has a name in angle brackets. So has what the user typed.
  const bool is_typed = is_any_of(path, {"<string>", "<stdin>"}) || path.starts_with("<ipython-") ||
                        path.starts_with("<python-input-") || path.starts_with("<stdin-");
  return (path.starts_with('<') && !is_typed) ||
         std::ranges::any_of(folders, [&](const char* folder) { return path.find(folder) != std::string_view::npos; });
}

}  // namespace hf::cli
