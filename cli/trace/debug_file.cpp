// libdw's own lookups by address scan a whole symbol table or unit each time, so both are indexed here.
#include "cli/trace/debug_file.hpp"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>
#include <utility>

#include "cli/trace/names.hpp"

namespace hf::cli {

template <class Value>
class Ranges {
 public:
  void add(std::uint64_t start, std::uint64_t end, Value value) {
    // The linker leaves the debug information of discarded code at address 0.
    if (start != 0 && start < end) entries_.push_back({start, end, value});
  }

  void add_ranges_of(Dwarf_Die* die) {
    Dwarf_Addr base = 0, start = 0, end = 0;
    for (std::ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) add(start, end, *die);
  }

  void sort() { std::ranges::stable_sort(entries_, {}, &Entry::start); }

  Value* find(std::uint64_t address) {
    const auto after = std::ranges::upper_bound(entries_, address, {}, &Entry::start);
    return after != entries_.begin() && address < after[-1].end ? &after[-1].value : nullptr;
  }

 private:
  struct Entry {
    std::uint64_t start, end;
    Value value;
  };

  std::vector<Entry> entries_;
};

namespace {

std::string text_of(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  const char* const text = dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
  return text != nullptr ? text : "";
}

Dwarf_Word number_of(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  return dwarf_formudata(dwarf_attr(die, name, &attribute), &number) == 0 ? number : 0;
}

// Functions also lie inside namespaces, classes and other functions.
void add_functions(Dwarf_Die* parent, Ranges<Dwarf_Die>& functions, int depth = 0) {
  Dwarf_Die die;
  for (int status = dwarf_child(parent, &die); status == 0 && depth < 64; status = dwarf_siblingof(&die, &die)) {
    const int tag = dwarf_tag(&die);
    if (tag == DW_TAG_subprogram) functions.add_ranges_of(&die);
    if (tag != DW_TAG_inlined_subroutine) add_functions(&die, functions, depth + 1);
  }
}

// Outermost first.
std::vector<Dwarf_Die> inlined_calls_at(Dwarf_Die scope, Dwarf_Addr address) {
  std::vector<Dwarf_Die> calls;
  for (int status = dwarf_child(&scope, &scope); status == 0;) {
    const bool holds_it = dwarf_haspc(&scope, address) == 1;
    if (holds_it && dwarf_tag(&scope) == DW_TAG_inlined_subroutine) calls.push_back(scope);
    status = holds_it ? dwarf_child(&scope, &scope) : dwarf_siblingof(&scope, &scope);
  }
  return calls;
}

}  // namespace

class DebugFile::Index {
 public:
  Index(const Binary& binary, const std::filesystem::path& path) {
    path.empty() ? find_by_build_id(binary) : open(binary, path);
    index_symbols();
    for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(module_, unit, &debug_bias_)) != nullptr;) {
      units_.add_ranges_of(unit);
    }
    units_.sort();
  }

  std::vector<SourcePlace> places_at(std::uint64_t address) {
    const char* const* const symbol = symbols_.find(address);
    SourcePlace place;
    std::vector<SourcePlace> places;
    address -= debug_bias_;
    Dwarf_Die* const unit = units_.find(address);
    if (Dwarf_Line* const line = unit != nullptr ? dwarf_getsrc_die(unit, address) : nullptr) {
      if (const char* const file = dwarf_linesrc(line, nullptr, nullptr)) place.file = file;
      dwarf_lineno(line, &place.line);
    }
    Dwarf_Die* const function = unit != nullptr ? functions_of(unit).find(address) : nullptr;
    if (function != nullptr) {
      Dwarf_Files* files = nullptr;
      dwarf_getsrcfiles(unit, &files, nullptr);
      auto calls = inlined_calls_at(*function, address);
      for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
        place.function = name_of(&*call);
        places.push_back(place);
        const char* const file = dwarf_filesrc(files, number_of(&*call, DW_AT_call_file), nullptr, nullptr);
        place = {"", file != nullptr ? file : "", static_cast<int>(number_of(&*call, DW_AT_call_line))};
      }
    }
    // A mangled symbol has the namespaces that the debug name of a static function lacks.
    const bool prefers_symbol = symbol != nullptr && (function == nullptr || std::strncmp(*symbol, "_Z", 2) == 0);
    place.function = prefers_symbol ? short_name(*symbol) : function != nullptr ? name_of(function) : "";
    places.push_back(place);
    return places;
  }

 private:
  void open(const Binary& binary, const std::filesystem::path& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0)
      throw std::runtime_error(errno == ENOENT ? "it is missing" : std::strerror(errno));
    if (!S_ISREG(status.st_mode)) throw std::runtime_error("it is no longer a regular file");
    module_ = dwfl_report_elf(session_.get(), "", path.c_str(), -1, 0, true);
    if (module_ == nullptr) throw std::runtime_error(dwfl_errmsg(-1));
    dwfl_report_end(session_.get(), nullptr, nullptr);
    if (!is_same(binary, status, path != binary.path))
      throw std::runtime_error("it has been rebuilt or replaced since the trace");
  }

  // The debug file alone has all that we need, and is all that some servers have.
  void find_by_build_id(const Binary& binary) {
    if (binary.build_id.empty()) throw std::runtime_error("it has no build ID");
    const auto* const bytes = reinterpret_cast<const unsigned char*>(binary.build_id.data());
    const std::span id(bytes, binary.build_id.size());
    const std::string installed =
        fmt::format("/usr/lib/debug/.build-id/{:02x}/{:02x}.debug", id[0], fmt::join(id.subspan(1), ""));
    if (std::error_code error; std::filesystem::exists(installed, error)) return open(binary, installed);
    const int descriptor = ask_debuginfod(id);
    if (descriptor < 0) throw std::runtime_error("it is missing");
    const std::unique_ptr<FILE, int (*)(FILE*)> found(fdopen(descriptor, "r"), std::fclose);
    open(binary, "/proc/self/fd/" + std::to_string(descriptor));
  }

  // libdw is given no folder to search. It would keep a file that it found there, and close descriptor 0 for it later.
  static int ask_debuginfod(std::span<const unsigned char> id) {
    std::string no_folder = "/nonexistent";
    char* search_path = no_folder.data();
    Dwfl_Callbacks asking = callbacks;
    asking.debuginfo_path = &search_path;
    const std::unique_ptr<Dwfl, decltype(&dwfl_end)> session(dwfl_begin(&asking), dwfl_end);
    Dwfl_Module* const wanted = dwfl_report_module(session.get(), "wanted", 0, 1);
    if (dwfl_module_report_build_id(wanted, id.data(), id.size(), 0) != 0) return -1;
    char* name = nullptr;
    Elf* elf = nullptr;
    void* unused = nullptr;
    int descriptor = dwfl_standard_find_debuginfo(wanted, &unused, "", 0, nullptr, nullptr, 0, &name);
    if (descriptor < 0) descriptor = dwfl_build_id_find_elf(wanted, &unused, "", 0, &name, &elf);
    std::free(name);
    elf_end(elf);
    return descriptor;
  }

  static std::string name_of(Dwarf_Die* die) {
    const std::string linkage = text_of(die, DW_AT_linkage_name);
    return short_name((linkage.starts_with("_Z") ? linkage : text_of(die, DW_AT_name)).c_str());
  }

  // A copy has a time of its own.
  bool is_same(const Binary& binary, const struct stat& status, bool is_copy) {
    if (binary.build_id.empty()) {
      return std::cmp_equal(status.st_size, binary.file_bytes) &&
             (is_copy || std::cmp_equal(status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
                                        binary.modified_nanoseconds));
    }
    const unsigned char* bits = nullptr;
    GElf_Addr place = 0;
    dwfl_module_getelf(module_, &place);
    const int length = std::max(dwfl_module_build_id(module_, &bits, &place), 0);
    return binary.build_id == std::string_view(reinterpret_cast<const char*>(bits), static_cast<std::size_t>(length));
  }

  // Only an address inside a symbol gets its name. In a stripped binary the nearest one is some other function.
  void index_symbols() {
    for (int i = 0, count = dwfl_module_getsymtab(module_); i < count; ++i) {
      GElf_Sym symbol;
      GElf_Addr address = 0;
      const char* const name = dwfl_module_getsym_info(module_, i, &symbol, &address, nullptr, nullptr, nullptr);
      if (name != nullptr && GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
        symbols_.add(address, address + symbol.st_size, name);
    }
    symbols_.sort();
  }

  Ranges<Dwarf_Die>& functions_of(Dwarf_Die* unit) {
    const auto [entry, is_new] = functions_.try_emplace(unit->addr);
    if (is_new) {
      add_functions(unit, entry->second);
      entry->second.sort();
    }
    return entry->second;
  }

  static constexpr Dwfl_Callbacks callbacks = {dwfl_build_id_find_elf, dwfl_standard_find_debuginfo,
                                               dwfl_offline_section_address, nullptr};
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> session_{dwfl_begin(&callbacks), dwfl_end};
  Dwfl_Module* module_ = nullptr;
  Dwarf_Addr debug_bias_ = 0;
  Ranges<const char*> symbols_;
  Ranges<Dwarf_Die> units_;
  std::map<const void*, Ranges<Dwarf_Die>> functions_;
};

DebugFile::DebugFile(const Binary& binary, const std::filesystem::path& path)
    : index_(std::make_unique<Index>(binary, path)) {}
DebugFile::~DebugFile() = default;

std::vector<SourcePlace> DebugFile::places_at(std::uint64_t address) { return index_->places_at(address); }

}  // namespace hf::cli
