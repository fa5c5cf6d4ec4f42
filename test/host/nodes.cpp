// Pages land on the NUMA nodes where they would without the library, or where a rule says.
#include "test/harness/nodes.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "test/harness/cgroup.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

const Settings on_nodes = {"bare", "POLICY=huge_first", "POLICY=auto"};

void fill_on_node(int node, char* start, std::size_t size) {
  on_node(node, [=] { opaque(std::memset(start, 1, size)); });
}

void bind_pages(char* block, std::size_t size, int mode, unsigned long nodes, unsigned flags = 0) {
  char* const start = block + (-reinterpret_cast<std::uintptr_t>(block) % page_size);
  CHECK_EQ(syscall(SYS_mbind, start, size - page_size, mode, &nodes, 64L, flags), 0);
}

int policy_at(const void* address) {
  int mode = -1;
  CHECK_EQ(syscall(SYS_get_mempolicy, &mode, nullptr, 0L, address, MPOL_F_ADDR), 0);
  return mode;
}

}  // namespace

SCENARIO(nodes_an_array_lies_where_its_threads_fill_it, on_nodes + "system:hugetlb=128 & PAGES=hugetlb") {
  need_two_nodes();
  move_to_node(0);
  // glibc maps each of these afresh, and the last whatever came before.
  for (const std::size_t size : {16 * MiB, 64 * MiB, 64 * MiB}) {
    free(touched(size));
    char* const array = static_cast<char*>(malloc(size));
    {
      const std::jthread low = on_node(0, [&] { std::memset(array, 1, size / 2); });
      fill_on_node(1, array + size / 2, size / 2);
    }
    CHECK_LE(99, percent_on_node(0, array, size / 2 - 2 * MiB));
    CHECK_LE(99, percent_on_node(1, array + size / 2 + 2 * MiB, size / 2 - 2 * MiB));
    free(array);
  }
}

SCENARIO(nodes_buffers_lie_with_the_threads_that_they_are_handed_to, on_nodes) {
  need_two_nodes();
  move_to_node(0);
  // A dense past earns huge pages for what comes next.
  for (int i = 0; i < 40; ++i) touched(600 * KiB);
  const auto map = [](std::size_t size) {
    return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  };
  for (int i = 0; i < 16; ++i) std::memset(map(600 * KiB), 1, 600 * KiB);
  for (int i = 0; i < 16; ++i) {
    char* const buffer = static_cast<char*>(i % 2 == 0 ? malloc(900 * KiB) : map(900 * KiB));
    fill_on_node(1, buffer, 900 * KiB);
    // The first may be in what the last round left.
    if (i > 4) CHECK_LE(85, percent_on_node(1, buffer, 900 * KiB));
  }
}

SCENARIO(nodes_a_thread_gets_no_pages_of_another_nodes, on_nodes) {
  need_two_nodes();
  move_to_node(0);
  for (int round = 0; round < 4; ++round) free(touched(12 * MiB));
  on_node(1, [] { CHECK_LE(99, percent_on_node(1, touched(12 * MiB), 12 * MiB)); });
}

SCENARIO(nodes_a_thread_still_reuses_its_own_pages, on_nodes) {
  need_two_nodes();
  move_to_node(1);
  for (int round = 0; round < 12; ++round) free(touched(12 * MiB));
  // Now and then auto puts a block on trial.
  int rounds_with_faults = 0;
  for (int round = 0; round < 20; ++round) {
    const long faults = page_faults();
    free(touched(12 * MiB));
    if (page_faults() - faults > 2) ++rounds_with_faults;
  }
  CHECK_LE(rounds_with_faults, 3);
}

SCENARIO(nodes_mbind_decides_and_ends_with_its_block, on_nodes + "system:hugetlb=128 & PAGES=hugetlb") {
  need_two_nodes();
  move_to_node(0);
  constexpr std::size_t size = 48 * MiB;
  const std::size_t bound = option("PAGES").empty() ? size : size + page_size;
  free(touched(size));
  char* const block = static_cast<char*>(malloc(size));
  bind_pages(block, bound, MPOL_BIND, 2, MPOL_MF_STRICT);
  CHECK_LE(99, percent_on_node(1, opaque(std::memset(block, 1, size)), size));
  free(block);

  char* const spread = static_cast<char*>(malloc(size));
  bind_pages(spread, bound, MPOL_INTERLEAVE, 3);
  const std::size_t share = percent_on_node(1, opaque(std::memset(spread, 1, size)), size);
  CHECK(share >= 45 && share <= 55);
  free(spread);
  CHECK_LE(99, percent_on_node(0, touched(size), size));
}

SCENARIO(nodes_a_bound_process_may_put_a_buffer_elsewhere, {"bare"}) {
  need_two_nodes();
  move_to_node(0);
  for (const std::string& settings : on_nodes) {
    const Outcome outcome = run_helper("binds_buffers_to_node_1", settings);
    CHECK_EQ(outcome.err + show(outcome.status), "0");
  }
}

HELPER(binds_buffers_to_node_1) {
  for (int i = 0; i < 40; ++i) touched(600 * KiB);
  for (int i = 0; i < 8; ++i) {
    char* const buffer = static_cast<char*>(malloc(900 * KiB));
    bind_pages(buffer, 900 * KiB, MPOL_BIND, 2);
    CHECK_LE(85, percent_on_node(1, opaque(std::memset(buffer, 1, 900 * KiB)), 900 * KiB));
  }
}

SCENARIO(nodes_a_threads_policy_and_a_cpuset_decide, on_nodes + "system:hugetlb=128 & PAGES=hugetlb") {
  need_two_nodes();
  move_to_node(0);
  free(touched(48 * MiB));
  const unsigned long second = 2;
  CHECK_EQ(syscall(SYS_set_mempolicy, MPOL_BIND, &second, 64L), 0);
  CHECK_LE(99, percent_on_node(1, touched(48 * MiB), 48 * MiB));
  CHECK_EQ(syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0L), 0);

  free(touched(48 * MiB));
  const Cgroup group;
  group.set("cpuset.mems", "1");
  CHECK_EQ(in_child([&] {
             group.enter();
             CHECK_LE(99, percent_on_node(1, touched(48 * MiB), 48 * MiB));
           }),
           0);
}

const std::string node_rules = "RULES=size=8M-20M numa=1; size=24M numa=interleave; size=28M numa=local";

SCENARIO(nodes_rules_choose, {node_rules, node_rules + " & POLICY=auto", node_rules + " & POLICY=huge_only",
                              node_rules + " & system:hugetlb=128 & PAGES=hugetlb"}) {
  need_two_nodes();
  move_to_node(0);
  for (int round = 0; round < 3; ++round) free(touched(30 * MiB));
  char* const on_second = touched(8 * MiB);
  CHECK_EQ(percent_on_node(1, on_second, 8 * MiB), 100);
  for (char* const block : {on_second, touched(6 * MiB)}) {
    void* const grown = realloc(block, 20 * MiB);
    CHECK_EQ(percent_on_node(1, opaque(std::memset(grown, 1, 20 * MiB)), 20 * MiB), 100);
    free(grown);
  }
  CHECK_LE(99, percent_on_node(0, touched(6 * MiB), 6 * MiB));
  const std::size_t share = percent_on_node(1, touched(24 * MiB), 24 * MiB);
  CHECK(share >= 40 && share <= 60);

  const unsigned long second = 2;
  CHECK_EQ(syscall(SYS_set_mempolicy, MPOL_PREFERRED, &second, 64L), 0);
  CHECK_EQ(percent_on_node(0, touched(28 * MiB), 28 * MiB), 100);
}

SCENARIO(nodes_a_rule_sets_the_policy_of_its_blocks_alone, {"RULES=size>=8M numa=interleave; size=4M numa=999"}) {
  need("numa");
  char* const block = touched(8 * MiB);
  CHECK_EQ(policy_at(block), MPOL_INTERLEAVE);
  free(block);
  CHECK_EQ(policy_at(touched(6 * MiB)), MPOL_DEFAULT);
  CHECK_HAS(standard_error_of([] { touched(4 * MiB); }), "numa=999, and this process may use no node of that number");
}

SCENARIO(nodes_show_in_the_statistics, {"bare"}) {
  need_two_nodes();
  const TemporaryFolder folder;
  const Outcome outcome = run({built("bin/hugefirst"), "run", "--policy=huge_first", "--stats", folder / "s.json", "--",
                               built("test/machine_scenarios"), "--body", "fills_a_quarter_on_node_1"},
                              "bare");
  CHECK_HAS(outcome.err, "measured host memory by NUMA node: 75% on 0, 25% on 1\n");
  std::string file = read_file(folder / "s.json");
  std::erase_if(file, [](char letter) { return letter == ' ' || letter == '\n'; });
  CHECK_HAS(file, "\"measured_bytes_by_node\":[50331648,16777216]");
  CHECK_HAS(run({built("bin/hugefirst"), "doctor"}, "bare").out, "2 nodes");
}

HELPER(fills_a_quarter_on_node_1) {
  move_to_node(0);
  free(touched(48 * MiB));
  move_to_node(1);
  touched(16 * MiB);
}
