#include "trace/modules.hpp"

#include <link.h>
#include <sys/stat.h>

#include <climits>
#include <cstring>

#include "core/text.hpp"
#include "core/trace_codec.hpp"
#include "os/descriptors.hpp"
#include "os/file.hpp"
#include "os/loader.hpp"
#include "os/syscall.hpp"
#include "runtime/process.hpp"
#include "trace/file.hpp"
#include "trace/lock.hpp"

namespace hf::trace::modules {
namespace {

constexpr std::size_t max_loaded = 16 * KiB, max_build_id_bytes = 64;

struct Module {
  const link_map* map;
  std::uintptr_t bias;
  void* address_inside;
  std::uint32_t number;
};

struct Code {
  std::uint64_t hash;
  std::uint32_t number;
};

// A frame has 32 bits for its offset, so each 4 GiB with generated code in it is a module.
struct Window {
  std::uintptr_t start;
  std::uint32_t number;
};

struct Table {
  std::uint32_t last_number;
  std::uint64_t traces;  // Before this one.
  std::size_t window_count;
  std::array<Window, 256> windows;
  std::size_t count;
  std::atomic<const link_map*> interpreter_map;
  python::Interpreter interpreter;
  std::atomic<bool> has_tensor_pool;
  std::array<char, 2 * PATH_MAX> path;
  std::array<std::uint8_t, 3 * PATH_MAX> payload;
  std::array<Module, max_loaded> loaded;
  std::array<Code, 32 * KiB> codes;  // One that is pushed out is written again.
};

constinit Table* table = nullptr;

std::string_view build_id_of(const loader::Module& found) noexcept {
  for (const ElfW(Phdr) & segment : loader::segments_of(found)) {
    const std::uintptr_t start = found.map->l_addr + segment.p_vaddr, end = start + segment.p_memsz;
    if (segment.p_type != PT_NOTE || !os::is_readable(start) || !os::is_readable(end - 1)) continue;
    const std::size_t step = segment.p_align == 8 ? 8 : 4;
    for (std::uintptr_t at = start; at + sizeof(ElfW(Nhdr)) <= end;) {
      const auto& note = *static_cast<const ElfW(Nhdr)*>(to_pointer(at));
      const std::uintptr_t contents = round_up(at + sizeof note + note.n_namesz, step);
      at = round_up(contents + note.n_descsz, step);
      if (at <= end && note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && note.n_descsz <= max_build_id_bytes &&
          std::memcmp(&note + 1, "GNU", 4) == 0) {
        return {static_cast<const char*>(to_pointer(contents)), note.n_descsz};
      }
    }
  }
  return {};
}

// The program may have been in any folder when it opened a library by a relative path. Returns whether it is known.
bool find_mapped_path(const void* address, Writer& path) noexcept {
  if (os::sandbox::is_confined()) return false;
  const std::span buffer(reinterpret_cast<char*>(table->payload.data()), table->payload.size());
  os::with_own_descriptors([&] {
    os::for_each_line("/proc/thread-self/maps", buffer, [&](std::string_view line) {
      const std::uintptr_t start = parse_hexadecimal(take_until(line, "-"));
      if (!Span{start, parse_hexadecimal(take_until(line, " "))}.contains(to_number(address))) return true;
      path(after(line, line.find('/')));
      return false;
    });
  });
  return !path.view().empty();
}

void write_load(const Module& module, const loader::Module& found) noexcept {
  const std::string_view name = loader::module_path(module.address_inside);
  Writer path(table->path);
  if (name.starts_with('/') || !find_mapped_path(module.map->l_ld, path)) {
    if (!name.starts_with('/') && name.find('/') != std::string_view::npos) path(process::starting_folder(), '/');
    path(name);
  }
  // For a module without a build ID, these tell whether it has been rebuilt.
  struct stat status {};
  os::file_status(path.c_str(), status);

  Output out{table->payload.data()};
  out.number(module.number);
  out.number(file::microseconds());
  out.number(module.bias);
  out.number(static_cast<std::uint64_t>(status.st_size));
  out.number(static_cast<std::uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 +
             static_cast<std::uint64_t>(status.st_mtim.tv_nsec));
  out.text(build_id_of(found));
  out.text(path.view());
  file::append(SegmentKind::module, {table->payload.data(), out.cursor});
}

void look_for_interpreter(const Module& module) noexcept {
  const auto found = table->interpreter_map == nullptr ? python::interpreter_in(*module.map) : std::nullopt;
  if (!found) return;
  table->interpreter = *found;
  table->interpreter_map = module.map;
  Output out{table->payload.data()};
  out.number(module.number);
  out.number(found->layout != nullptr ? 1 : 0);
  out.text(found->version);
  file::append(SegmentKind::interpreter, {table->payload.data(), out.cursor});
}

Place locate_generated(std::uintptr_t address) noexcept {
  const std::uintptr_t start = round_down(address, 4 * GiB);
  const Held held;
  const std::span windows(table->windows.data(), table->window_count);
  auto known = std::ranges::find(windows, start, &Window::start);
  if (known == windows.end()) {
    if (windows.size() == table->windows.size()) return {};
    *known = {start, ++table->last_number};
    ++table->window_count;
    Output out{table->payload.data()};
    out.number(known->number);
    out.number(start);
    file::append(SegmentKind::generated, {table->payload.data(), out.cursor});
  }
  return {known->number, start};
}

}  // namespace

bool start() noexcept {
  if (table == nullptr) table = static_cast<Table*>(file::map_for_this_process(sizeof(Table)));
  return table != nullptr;
}

void forget() noexcept {
  table->count = table->window_count = 0;
  table->interpreter_map = nullptr;
  table->has_tensor_pool = false;
  ++table->traces;
  ++unloads;
}

Place locate(std::uintptr_t address) noexcept {
  const auto holder = loader::module_of(to_pointer(address));
  if (!holder) return locate_generated(address);
  const loader::Module& found = *holder;
  const Held held;
  const std::span loaded(table->loaded.data(), table->count);
  auto known = std::ranges::find_if(loaded, [&](const Module& module) { return module.map == found.map; });
  if (known == loaded.end()) {
    if (table->count == max_loaded) return {};
    *known = {found.map, found.map->l_addr, to_pointer(address), ++table->last_number};
    ++table->count;
    write_load(*known, found);
    look_for_interpreter(*known);
  }
  return {known->number, known->bias, found.unwind_index, known->map == table->interpreter_map, false};
}

const python::Interpreter* interpreter() noexcept {
  const link_map* const map = table->interpreter_map;
  return map != nullptr && loader::handle_of(table->interpreter.evaluator.data()) == map ? &table->interpreter
                                                                                         : nullptr;
}

std::uint32_t number_of_code(std::string_view name, std::string_view file) noexcept {
  const Held held;
  const auto bytes = [](std::string_view text) {
    return std::span(reinterpret_cast<const std::uint8_t*>(text.data()), text.size());
  };
  const std::uint64_t hash = checksum(SegmentKind::code, name.size(), bytes(name)) ^ table->traces << 48U ^
                             std::rotl(checksum(SegmentKind::code, file.size(), bytes(file)), 29);
  Code& code = table->codes[(hash ^ hash >> 32U) % table->codes.size()];
  if (code.hash == hash) return code.number;
  code = {hash, ++table->last_number};
  Output out{table->payload.data()};
  out.number(code.number);
  out.text(name);
  out.text(file);
  file::append(SegmentKind::code, {table->payload.data(), out.cursor});
  return code.number;
}

void note_tensor_pool(const void* address_inside) noexcept {
  if (table->has_tensor_pool.load(std::memory_order_relaxed) || table->has_tensor_pool.exchange(true)) return;
  std::array<std::uint8_t, max_number_bytes> number{};
  Output out{number.data()};
  out.number(locate(to_number(address_inside)).module);
  file::append(SegmentKind::tensor_pool, {number.data(), out.cursor});
}

void look_for_unloads() noexcept {
  const Held held;
  for (std::size_t i = table->count; i-- > 0;) {
    Module& module = table->loaded[i];
    if (loader::handle_of(module.address_inside) == module.map) continue;
    Output out{table->payload.data()};
    out.number(module.number);
    out.number(file::microseconds());
    file::append(SegmentKind::unload, {table->payload.data(), out.cursor});
    if (module.map == table->interpreter_map) table->interpreter_map = nullptr;
    module = table->loaded[--table->count];
    ++unloads;
  }
}

void note_loader_at_work() noexcept {
  const Held held;
  look_for_unloads();
  if (table->window_count != 0) ++unloads;
}

bool add_loaded(IdSet& ids) noexcept {
  const Held held;
  const auto add = [&](const auto& each) { return ids.put(each.number, true) != nullptr; };
  return std::all_of(table->loaded.data(), table->loaded.data() + table->count, add) &&
         std::all_of(table->windows.data(), table->windows.data() + table->window_count, add);
}

void keep_only_code_in(IdSet& ids) noexcept {
  const Held held;
  for (Code& code : table->codes) {
    if (code.number != 0 && ids.find(code.number) == nullptr) code = {};
  }
  ++unloads;
}

}  // namespace hf::trace::modules
