// Reports, or aborts on, a matching allocation: "forbid space=device after=100 action=abort", "forbid size>=1M
// after=5s".
#include <dlfcn.h>
#include <hugefirst/hook.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <new>

#include "arguments.hpp"
#include "function_name.hpp"

namespace {

constexpr std::uint64_t max_reports = 100;

struct Plan {
  std::uint64_t allowed = 0;  // The warm-up is over after this many matches,
  double from_seconds = 0;    // and at this time.
  bool aborts = false;
  plugin::Demangler demangler = plugin::find_demangler();
  std::atomic<std::uint64_t> seen = 0, reports = 0;
};

double now_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// The offset is that of the call instruction's last byte in its file, as addr2line wants it.
void report(const Plan& plan, const hugefirst_request& request, bool is_last) {
  const char* const call = static_cast<const char*>(hugefirst_caller(&request)) - 1;
  Dl_info where{};
  link_map* module = nullptr;
  const bool is_known = dladdr1(call, &where, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) != 0;
  const char* const space = request.space == HUGEFIRST_HOST     ? "host"
                            : request.space == HUGEFIRST_DEVICE ? "device"
                                                                : "pinned";
  const std::size_t offset = reinterpret_cast<std::size_t>(call) - (is_known ? module->l_addr : 0);
  plugin::Name name{};
  std::snprintf(name.data(), name.size(), "%s", is_known && where.dli_sname != nullptr ? where.dli_sname : "no symbol");
  if (is_known && where.dli_sname == nullptr)
    plugin::find_function(*module->l_name != '\0' ? module->l_name : "/proc/self/exe", offset, name);
  plugin::demangle(plan.demangler, name);
  dprintf(STDERR_FILENO, "hugefirst: forbid: %s allocation of %zu bytes from %s+0x%zx (%s)%s\n", space, request.size,
          is_known ? where.dli_fname : "?", offset, name.data(), is_last ? "; no more are reported" : "");
}

int allocate(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  Plan& plan = *static_cast<Plan*>(context);
  if (++plan.seen > plan.allowed && now_seconds() >= plan.from_seconds) {
    const std::uint64_t number = ++plan.reports;
    if (number <= max_reports) report(plan, *request, number == max_reports);
    if (plan.aborts) std::abort();
  }
  return hugefirst_next_allocate(next, request, block);
}

bool read_warm_up(const char* text, Plan& plan) {
  if (plugin::read_count(text, plan.allowed)) return true;
  plan.allowed = 0;
  double time = 0;
  std::string_view unit;
  if (!plugin::read_decimal(text, time, unit) || (unit != "ms" && unit != "s" && unit != "min")) return false;
  plan.from_seconds = now_seconds() + time * (unit == "ms" ? 0.001 : unit == "min" ? 60 : 1);
  return true;
}

const char* start(int argc, char** argv) {
  void* const memory = std::malloc(sizeof(Plan));  // One for each time that the plugin is listed.
  if (memory == nullptr) return "out of memory";
  Plan& plan = *new (memory) Plan;
  plugin::Conditions conditions;
  for (int i = 1; i < argc; ++i) {
    if (const char* const after = plugin::value_of(argv[i], "after")) {
      if (!read_warm_up(after, plan)) return "after takes a count such as 100, or a time such as 500ms, 5s or 2min";
    } else if (const char* const action = plugin::value_of(argv[i], "action")) {
      plan.aborts = std::string_view(action) == "abort";
      if (!plan.aborts && std::string_view(action) != "report") return "action takes report or abort";
    } else {
      conditions.add(argv[i]);
    }
  }
  return conditions.watch_all_calls(allocate, &plan) ? nullptr : "it takes after, action and conditions";
}

}  // namespace

HUGEFIRST_PLUGIN(start);
