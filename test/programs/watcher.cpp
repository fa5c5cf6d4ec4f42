// A plugin that does what hooks are promised they may: malloc, iostreams, thread_local and statics with destructors.
#include <hugefirst/hook.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct Ledger {
  ~Ledger() {
    if (!name.empty()) std::cout << name << " saw " << seen << std::endl;
  }

  std::string name;
  std::mutex mutex;
  std::map<void*, std::size_t> live;
  std::size_t seen = 0;
} ledger;

void remember(const char* what, std::size_t size) {
  thread_local std::vector<std::string> recent;
  static std::vector<int> made_inside_a_hook(100);
  std::ostringstream line;
  line << what << ' ' << size << " bytes, and enough text to need the heap " << made_inside_a_hook[size % 100];
  if (recent.size() == 8) recent.clear();
  recent.push_back(line.str());
}

int allocate(void* /*context*/, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  remember("allocate", request->size);
  const int status = hugefirst_next_allocate(next, request, block);
  const std::lock_guard lock(ledger.mutex);
  ++ledger.seen;
  if (status == HUGEFIRST_OK) ledger.live[block->address] = block->size;
  return status;
}

void release(void* /*context*/, hugefirst_block* block, const hugefirst_next* next) {
  remember("release", block->size);
  {
    const std::lock_guard lock(ledger.mutex);
    const auto entry = ledger.live.extract(block->address);
    if (block->space == HUGEFIRST_HOST && (!entry || entry.mapped() != block->size)) std::abort();
  }
  hugefirst_next_release(next, block);
}

const char* start(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) ledger.name += std::string("[") + argv[i] + "]";
  const hugefirst_hook hook = {HUGEFIRST_INTERFACE_VERSION,
                               HUGEFIRST_HOST | HUGEFIRST_DEVICE | HUGEFIRST_PINNED,
                               0,
                               allocate,
                               release,
                               nullptr,
                               nullptr,
                               HUGEFIRST_HOOK_ALL_CALLS};
  return hugefirst_hook_register(&hook) == HUGEFIRST_OK ? nullptr : "no hook";
}

}  // namespace

HUGEFIRST_PLUGIN(start);
