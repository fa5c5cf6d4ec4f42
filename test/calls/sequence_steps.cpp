#include "test/calls/sequence_steps.hpp"

#include <algorithm>
#include <utility>

#include "test/calls/marks.hpp"
#include "test/calls/modes.hpp"
#include "test/calls/sequence_region.hpp"
#include "test/harness/kernel.hpp"

namespace test {
namespace {

struct Advice {
  const char* name;
  int number;
};

// MADV_COLLAPSE is left out, because its answer depends on the alignment.
constexpr Advice every_advice[] = {{"DONTNEED", MADV_DONTNEED},
                                   {"FREE", MADV_FREE},
                                   {"WILLNEED", MADV_WILLNEED},
                                   {"DONTFORK", MADV_DONTFORK},
                                   {"DOFORK", MADV_DOFORK},
                                   {"WIPEONFORK", MADV_WIPEONFORK},
                                   {"KEEPONFORK", MADV_KEEPONFORK},
                                   {"DONTDUMP", MADV_DONTDUMP},
                                   {"DODUMP", MADV_DODUMP},
                                   {"RANDOM", MADV_RANDOM},
                                   {"HUGEPAGE", MADV_HUGEPAGE},
                                   {"NOHUGEPAGE", MADV_NOHUGEPAGE},
                                   {"REMOVE", MADV_REMOVE},
                                   {"COLD", MADV_COLD},
                                   {"POPULATE_READ", populate_read},
                                   {"POPULATE_WRITE", populate_write},
                                   {"GUARD_INSTALL", guard_install},
                                   {"GUARD_REMOVE", guard_remove},
                                   {"nonsense", 9999}};

// A call that succeeds has to leave this in errno.
constexpr int untouched_errno = EDOM;

class Sequence {
 public:
  explicit Sequence(unsigned long seed) : dice_(seed), file_(memfd_create("overlay", MFD_CLOEXEC)) {
    CHECK_EQ(ftruncate(file_, static_cast<off_t>(file_pages * page_size)), 0);
    view_ = {Region::Kind::mapping, by_libc.map(nullptr, file_pages * page_size, PROT_READ, MAP_SHARED, file_), 0,
             file_pages};
  }

  void step(unsigned long number) {
    const std::size_t slot = dice_.below(regions_.size());
    Region& region = regions_[slot];
    door_ = dice_.among(doors);
    log_line("step %lu, region %zu, %s", number, slot, door_.name);
    begin_step("the step");
    errno = untouched_errno;
    const std::size_t choice = dice_.below(20);
    if (region.kind == Region::Kind::none) {
      choice < 12 ? allocate(region) : map(region);
    } else if (choice < 4) {
      release(region);
    } else if (choice < 7) {
      region.kind == Region::Kind::block ? reallocate(region) : remap(region);
    } else if (choice < 9) {
      fill(region);
    } else if (choice < 10) {
      log_line("  a child sees %s", region.sample_in_a_child(dice_.below(1000)).data());
    } else if (choice < 11) {
      use_a_small_block();
    } else {
      choice < 17 ? change(region) : replace(region);
    }
    if (region.kind != Region::Kind::none) log_line("  holds %s", region.sample(dice_.below(1000)).data());
    if (const Region::Sample now = view_.sample(0); now != std::exchange(in_file_, now))
      log_line("  the file holds %s", now.data());
  }

 private:
  static constexpr std::size_t file_pages = 8;

  static void log_result(const char* call, long result) {
    log_line("  %s gives %ld, errno %d", call, result, errno);
    errno = untouched_errno;
  }
  static void log_result(const char* call, const char* address) { log_result(call, address == MAP_FAILED ? -1L : 0L); }

  char letter() { return static_cast<char>('a' + dice_.below(26)); }

  // The pages for the next call: all, or some that may reach an end.
  std::pair<char*, std::size_t> choose_pages(Region& region, std::size_t most) {
    const std::size_t count = std::min({region.pages, most, dice_.one_in(4) ? most : dice_.size(1, 2048)});
    const std::size_t room = region.pages - count, place = dice_.below(6);
    region.focus_first = place == 0 ? 0 : place == 1 ? room : dice_.below(room + 1);
    region.focus_count = count;
    region.is_changed = true;
    region.is_divided |= room != 0;
    log_line("  on %zu pages from %zu", count, region.focus_first);
    return {region.page(region.focus_first), count * page_size};
  }

  void adopt_block(Region& region, void* block, std::size_t size) {
    region = {Region::Kind::block, static_cast<char*>(block), size, size / page_size - 1};
    log_line("  a block of %zu bytes, marked '%s'", size, marks_on(block, size).c_str());
  }

  std::size_t block_size() { return dice_.size(std::max(128 * KiB, 4 * page_size), 8 * MiB); }

  void allocate(Region& region) {
    const std::size_t size = block_size(), way = dice_.below(3);
    adopt_block(region, way == 0 ? calloc(1, size) : way == 1 ? malloc(size) : aligned_alloc(page_size, size), size);
    if (way != 0) log_line("  filled %zu", region.write(0, region.pages, letter()));
  }

  void map(Region& region) {
    const std::size_t pages = dice_.size(256 * KiB, 64 * MiB) / page_size;
    const int protection = dice_.one_in(6) ? PROT_NONE : read_write;
    region = {Region::Kind::mapping, door_.map(nullptr, pages * page_size, protection), pages * page_size, pages};
    log_line("  %zu pages, protection %d", pages, protection);
    log_result("mmap", region.start);
    // A runtime reserves addresses first, and opens them later.
    if (protection == PROT_NONE) log_result("mprotect", door_.protect(region.start, region.size, read_write));
    if (dice_.one_in(2)) fill(region);
  }

  // The pauses let auto see a dense start and advise what follows, which divides the mapping in the kernel.
  void fill(Region& region) {
    const std::size_t stride = MiB / page_size, first = dice_.one_in(3) ? dice_.below(region.pages) : 0;
    const std::size_t end = std::min(region.pages, first + dice_.below(8 * stride));
    const char value = letter();
    std::size_t done = 0;
    for (std::size_t at = first; at < end; at += stride) {
      done += region.write(at, std::min(stride, end - at), value);
      if (region.kind == Region::Kind::mapping) usleep(500);
    }
    log_line("  filled %zu pages from %zu with %c", done, first, value);
  }

  // It may be given pages that a freed block had.
  void use_a_small_block() {
    const std::size_t size = dice_.size(8, 128 * KiB);
    char* const block = static_cast<char*>(calloc(1, size));
    log_line("  %zu small bytes, zero %d, marked '%s'", size, is_zero(block, size), marks_on(block, size).c_str());
    free(std::memset(block, 'S', size));
  }

  void release(Region& region) {
    if (region.kind == Region::Kind::block) {
      free(region.start);
      log_line("  freed");
    } else {
      log_result("munmap", door_.unmap(region.start, region.size));
    }
    region = {};
  }

  void reallocate(Region& region) {
    if (region.may_be_unreadable) return release(region);
    const std::size_t size = block_size(), kept = std::min(size, region.size);
    const auto digest = [&](const char* block) {
      std::size_t sum = 0;
      for (std::size_t at = 0; at < kept; at += 16'000) sum = sum * 31 + static_cast<unsigned char>(block[at]);
      return sum;
    };
    const std::size_t before = digest(region.start);
    char* const block = static_cast<char*>(realloc(region.start, size));
    log_line("  realloc to %zu keeps the data: %d", size, digest(block) == before);
    region.start = block;
    // Whether the changes stay with the block depends on whether it was copied.
    if (region.is_changed) return release(region);
    adopt_block(region, block, size);
    log_line("  filled %zu", region.write(0, region.pages, letter()));
  }

  void remap(Region& region) {
    const std::size_t pages = dice_.size(256 * KiB, 64 * MiB) / page_size, size = pages * page_size;
    // A limit on locked memory would count the growth, and growing would lock it.
    log_result("munlock", door_.unlock(region.start, region.size));
    if (region.is_divided) {
      // This makes sure that it is more than one mapping to the kernel.
      log_result("mprotect", door_.protect(region.page(0), page_size, PROT_READ));
      log_result("mprotect", door_.protect(region.page(1), page_size, read_write));
      char* const grown = door_.remap(region.start, region.size, region.size + size, MREMAP_MAYMOVE);
      log_result("mremap of a divided mapping", grown);
      if (grown != MAP_FAILED) fail_step("a divided mapping has grown");
      return;
    }
    // Growing in place is left out, because it depends on the neighbour.
    char* const target = dice_.one_in(3) ? door_.map(nullptr, size, PROT_NONE) : nullptr;
    const int flags = target != nullptr ? MREMAP_MAYMOVE | MREMAP_FIXED : pages > region.pages ? MREMAP_MAYMOVE : 0;
    char* const moved = door_.remap(region.start, region.size, size, flags, target);
    log_line("  to %zu pages, flags %d", pages, flags);
    log_result("mremap", moved);
    if (moved != MAP_FAILED) region.start = moved, region.size = size, region.pages = pages;
  }

  void change(Region& region) {
    const std::size_t choice = dice_.below(10);
    const auto [at, size] = choose_pages(region, choice == 0 ? 4 : choice == 1 ? SIZE_MAX : 6 * MiB / page_size);
    if (choice == 0) return log_result("mlock", dice_.one_in(2) ? door_.lock(at, size) : door_.lock_on_fault(at, size));
    if (choice == 2) return log_result("munlock", door_.unlock(at, size));
    if (choice == 3) return log_result("unaligned mprotect", door_.protect(at + 1, size - 1, PROT_NONE));
    if (choice < 6) {
      const int protection = dice_.among(std::array{PROT_NONE, PROT_READ, read_write});
      region.may_be_unreadable |= protection == PROT_NONE;
      log_line("  protection %d", protection);
      return log_result("mprotect", door_.protect(at, size, protection));
    }
    const Advice& advice = dice_.among(every_advice);
    region.may_be_unreadable |= advice.number == guard_install;
    region.may_be_hidden |= advice.number == MADV_DONTFORK;
    log_result(advice.name, door_.advise(at, size, advice.number));
    // Until then the kernel may keep or drop the data.
    if (advice.number == MADV_FREE) log_result("DONTNEED", door_.advise(at, size, MADV_DONTNEED));
  }

  // A hole is mended or given up in the same step, or a later mapping might land in it.
  void replace(Region& region) {
    const std::size_t choice = dice_.below(5);
    const auto [at, size] = choose_pages(region, choice < 2 ? file_pages : SIZE_MAX);
    region.is_divided = true;
    if (choice == 0)
      return log_result("mmap of the file", door_.map(at, size, read_write, MAP_SHARED | MAP_FIXED, file_));
    if (choice == 1) {
      char* const view = door_.map(nullptr, size, read_write, MAP_SHARED, file_);
      return log_result("mremap of the file", door_.remap(view, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, at));
    }
    if (choice > 2) {
      log_result("munmap", door_.unmap(at, size));
      log_result("mprotect of the hole", door_.protect(at, size, PROT_READ));
      log_result("madvise of the hole", door_.advise(at, size, MADV_DONTNEED));
    }
    if (choice == 4) return release(region);
    log_result("mmap over it", door_.map(at, size, read_write, anonymous | MAP_FIXED));
  }

  Dice dice_;
  Door door_ = by_libc;
  int file_;
  Region view_;
  Region::Sample in_file_{};
  std::array<Region, 6> regions_;
};

}  // namespace

void log_a_sequence(unsigned long seed, unsigned long steps) {
  start_watch();
  catch_faults();
  fix_glibc_threshold();
  Sequence sequence(seed);
  for (unsigned long number = 0; number < steps; ++number) sequence.step(number);
}

}  // namespace test
