// Ways of finding malloc that go round a preload.
#include <dlfcn.h>
#include <malloc.h>

#include <cstring>

#include "test/harness/features.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

template <class Function>
Function* found_in(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

SCENARIO(blocks_pass_both_ways_with_a_deepbind_library, each_feature() + "POLICY=off") {
  for (const int binding : {RTLD_NOW, RTLD_LAZY}) {
    void* const library = dlopen(built("test/deep_plugin.so").c_str(), binding | RTLD_DEEPBIND);
    CHECK_EQ(found_in<std::size_t(const char*)>(library, "deep_use_runtimes")("text"), 104);
    for (const std::size_t size : {24UL, 70 * KiB, 5 * MiB}) {
      void* const theirs = found_in<void*(std::size_t)>(library, "deep_allocate")(size);
      free(realloc(theirs, 2 * size));
      void* ours = malloc(size);
      fill(ours, size);
      CHECK_LE(size, found_in<std::size_t(void*)>(library, "deep_size")(ours));
      ours = found_in<void*(void*, std::size_t)>(library, "deep_resize")(ours, 3 * size);
      CHECK(is_filled(ours, size));
      found_in<void(void*)>(library, "deep_free")(ours);
    }
    dlclose(library);
  }
}

SCENARIO(a_deepbind_library_gets_the_policy, {"POLICY=huge_first"}) {
  need_thp();
  void* const library = dlopen(built("test/deep_plugin.so").c_str(), RTLD_NOW | RTLD_DEEPBIND);
  CHECK(pages_around(found_in<void*(std::size_t)>(library, "deep_allocate")(4 * MiB), 4 * MiB).are_all_huge());
  // libc's pages are as they were.
  for (const std::string& line : split(read_file("/proc/self/maps"), "\n")) {
    if (contains(line, "libc.so") && contains(line, " 00000000 ")) CHECK(!contains(line, " rw"));
  }
}

SCENARIO(a_library_that_looks_past_itself_finds_the_same_heap, {"", "bare"}) {
  void* const library = dlopen(built("test/lookup_plugin.so").c_str(), RTLD_NOW);
  auto* const find_next = found_in<void*(const char*)>(library, "find_next");
  reinterpret_cast<decltype(&free)>(find_next("free"))(strdup("text"));
  void* const block = reinterpret_cast<decltype(&malloc)>(find_next("__libc_malloc"))(100);
  CHECK_LE(100, malloc_usable_size(block));
  free(block);
}

SCENARIO(a_late_or_second_copy_of_the_library_leaves_libc_alone,
         {"", "bare & +GLIBC_TUNABLES=glibc.rtld.optional_static_tls=8192"}) {
  const TemporaryFolder folder;
  std::filesystem::copy(built("lib/libhugefirst.so"), folder / "copy.so");
  const Outcome outcome =
      run_helper("frees_through_libcs_handle", "+LD_PRELOAD=" + built("lib/libhugefirst.so:") + folder / "copy.so");
  CHECK(outcome.status == 0 && outcome.err.empty());
  if (is_preloaded()) return;
  void* const libc = dlopen("libc.so.6", RTLD_NOW);
  void* const before = dlsym(libc, "free");
  CHECK(dlopen((folder / "copy.so").c_str(), RTLD_NOW | RTLD_GLOBAL) != nullptr);
  CHECK(dlsym(libc, "free") == before);
}

HELPER(frees_through_libcs_handle) { found_in<void(void*)>(dlopen("libc.so.6", RTLD_NOW), "free")(malloc(4 * MiB)); }

SCENARIO(libcs_own_handle_leads_to_the_same_heap, each_policy() + "bare") {
  void* const libc = dlopen("libc.so.6", RTLD_NOW);
  const auto libcs_malloc = reinterpret_cast<decltype(&malloc)>(dlsym(libc, "malloc"));
  const auto libcs_free = reinterpret_cast<decltype(&free)>(dlsym(libc, "free"));
  for (const std::size_t size : {100UL, 4 * MiB}) {
    libcs_free(strdup(std::string(size, 'x').c_str()));
    void* const block = std::memset(libcs_malloc(size), 1, size);
    CHECK_LE(size, malloc_usable_size(block));
    free(block);
  }
}

SCENARIO(a_library_with_its_own_heap_frees_through_its_own_handle, {"", "bare"}) {
  const std::string path = built("test/lookup_plugin.so");
  for (void* const library :
       {dlmopen(LM_ID_NEWLM, path.c_str(), RTLD_NOW), dlopen(path.c_str(), RTLD_NOW | RTLD_DEEPBIND)}) {
    char* const copy = reinterpret_cast<char* (*)(const char*)>(dlsym(library, "copy_text"))("text");
    char* const grown = static_cast<char*>(reinterpret_cast<decltype(&realloc)>(dlsym(library, "realloc"))(copy, 5000));
    CHECK_EQ(std::string(grown), "text");
    reinterpret_cast<decltype(&free)>(dlsym(library, "free"))(grown);
  }
}

SCENARIO(a_program_that_calls_jemalloc_by_name_keeps_it, {"bare"}) {
  if (IS_CROSS_BUILD) skip("a cross build has no jemalloc to link it with");
  const Outcome outcome = run({built("test/with_jemalloc")}, "POLICY=auto & STATS=1");
  CHECK_EQ(outcome.out, "mixed\n");
  CHECK_HAS(outcome.err, "note: the host space was bypassed");
  // One that only has it loaded gets ours.
  CHECK(!contains(run({"true"}, "STATS=1 & +LD_PRELOAD=" + built("lib/libhugefirst.so:libjemalloc.so.2")).err,
                  "bypassed"));
}
