// The program's calls on its mappings give what the kernel would. "bare" checks the expectations.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "os/libc.hpp"
#include "test/harness/seccomp.hpp"
#include "test/host/own_mappings.hpp"

using namespace test;

namespace {

const Settings with_and_without = {"POLICY=auto", "bare"};

// Dense at its start, so that our advice divides it.
char* partly_written(std::size_t size) {
  char* const start = map_own(size);
  write_slowly(start, 8 * MiB);
  fill(start, 8 * MiB);
  fill(start + size - MiB, MiB, 2);
  return start;
}

void check_as_written(const char* start, std::size_t size) {
  CHECK(is_filled(start, 8 * MiB) && is_filled(start + size - MiB, MiB, 2));
}

int error_of(void* result) { return result == MAP_FAILED ? errno : 0; }
int error_of(int result) { return result == -1 ? errno : 0; }

bool is_vacant(void* page) {
  unsigned char resident = 0;
  return mincore(page, page_size, &resident) != 0 && errno == ENOMEM;
}

// Past libc, and so past us.
long unseen_call(long number, void* address, std::size_t length, long third = 0, long flags = 0) {
  return hf::arch::system_call(number, reinterpret_cast<long>(address), static_cast<long>(length), third, flags, -1);
}

}  // namespace

SCENARIO(a_divided_mapping_can_be_remapped_in_every_way, with_and_without) {
  constexpr std::size_t size = 128 * MiB;
  char* start = partly_written(size);
  // In place, with room after it and without.
  CHECK(mremap(start, size, size / 2, 0) == start);
  fill(start + size / 2 - MiB, MiB, 2);
  CHECK(mremap(start, size / 2, size - MiB, 0) == start);
  map_own(page_size, PROT_READ, private_anonymous | MAP_FIXED_NOREPLACE, start + size - MiB);
  CHECK_EQ(error_of(mremap(start, size - MiB, 2 * size, 0)), ENOMEM);

  char* const moved = static_cast<char*>(mremap(start, size - MiB, 2 * size, MREMAP_MAYMOVE));
  CHECK(moved != MAP_FAILED && is_vacant(start) && is_zero(moved + 2 * size - MiB, MiB));
  check_as_written(moved, size / 2);

  char* const target = map_own(size, PROT_NONE);
  CHECK_EQ(syscall(SYS_mremap, moved, 2 * size, size, MREMAP_MAYMOVE | MREMAP_FIXED, target),
           reinterpret_cast<long>(target));
  CHECK(is_vacant(moved) && is_vacant(moved + 2 * size - page_size));
  check_as_written(target, size / 2);

  start = partly_written(size);
  void* const copy = mremap(start, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr);
  if (copy == MAP_FAILED) need("MREMAP_DONTUNMAP");
  CHECK(copy != MAP_FAILED);
  check_as_written(static_cast<char*>(copy), size);
  CHECK(is_zero(start, 8 * MiB));
}

SCENARIO(a_divided_mapping_moves_whatever_its_pieces_have_been_through, with_and_without) {
  constexpr std::size_t size = 128 * MiB;
  constexpr int guard_install = 102, guard_remove = 103;
  const auto changes = std::to_array<void (*)(char*)>({
      [](char* start) { CHECK_EQ(mprotect(start, size, PROT_READ), 0); },
      [](char* start) { CHECK_EQ(mprotect(start + size - MiB, MiB, PROT_READ), 0); },
      [](char* start) {
        madvise(start + size / 4, page_size, guard_install), madvise(start + size / 4, page_size, guard_remove);
      },
  });
  for (const auto change : changes) {
    char* const start = map_own(size);
    CHECK_EQ(madvise(start, size, MADV_DONTDUMP), 0);
    write_slowly(start, 8 * MiB);
    fill(start, 8 * MiB);
    change(start);
    char* const target = map_own(size / 2, PROT_NONE);
    CHECK(mremap(start, size, size / 2, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    CHECK(is_filled(target, 8 * MiB) && is_vacant(start + size - page_size));
    munmap(target, size / 2);
  }
}

SCENARIO(a_mapping_that_grows_is_huge_only_where_it_is_dense, {"POLICY=auto"}) {
  need_thp();
  char* start = map_own(MiB);
  write_slowly(start, MiB);
  for (std::size_t size = MiB; size < 64 * MiB; size *= 2) {
    start = static_cast<char*>(mremap(start, size, 2 * size, MREMAP_MAYMOVE));
    write_slowly(start + size, size);
  }
  CHECK(turns_huge(start, 64 * MiB, 12 * MiB));
  start = static_cast<char*>(mremap(start, 64 * MiB, GiB, MREMAP_MAYMOVE));
  write_sparsely(start, GiB);
  CHECK_EQ(std::count(start, start + 64 * MiB, 1), 64 * MiB);
  CHECK_LE(status_bytes("VmHWM"), (64 + 6 + 4 + 32) * MiB);
}

SCENARIO(bad_calls_on_mappings_get_the_kernels_errors, with_and_without) {
  constexpr std::size_t size = 64 * MiB;
  char* const start = partly_written(size);
  for (int i = 0; i < 8; ++i) write_slowly(map_own(MiB), MiB);
  const auto try_map = [](void* address, std::size_t length, int flags, off_t offset = 0) {
    return error_of(mmap(address, length, readable_and_writable, flags, -1, offset));
  };
  CHECK_EQ(try_map(nullptr, 0, private_anonymous), EINVAL);
  CHECK_EQ(try_map(nullptr, SIZE_MAX, private_anonymous), ENOMEM);
  CHECK_EQ(try_map(nullptr, MiB, private_anonymous, 1), EINVAL);
  CHECK_EQ(try_map(nullptr, MiB, MAP_ANONYMOUS), EINVAL);
  CHECK_EQ(try_map(start + 1, MiB, private_anonymous | MAP_FIXED), EINVAL);
  CHECK_EQ(try_map(start, MiB, private_anonymous | MAP_FIXED_NOREPLACE), EEXIST);
  CHECK_EQ(error_of(munmap(start + 1, MiB)), EINVAL);
  CHECK_EQ(error_of(munmap(start, 0)), EINVAL);
  CHECK_EQ(error_of(mremap(start + 1, size, 2 * size, MREMAP_MAYMOVE)), EINVAL);
  CHECK_EQ(error_of(mremap(start, size, 0, MREMAP_MAYMOVE)), EINVAL);
  CHECK_EQ(error_of(mremap(start, size, 2 * size, 64)), EINVAL);
  CHECK_EQ(error_of(mremap(start, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start + MiB)), EINVAL);
  CHECK_EQ(error_of(sbrk(INTPTR_MAX / 2)), ENOMEM);
  CHECK_EQ(try_map(start, size, MAP_PRIVATE | MAP_FIXED), EBADF);
  CHECK(mremap(start, size, size - MiB, 0) == start && mremap(start, size - MiB, size, 0) == start);
  fill(start + size - MiB, MiB, 2);
  // The program's own divisions still count.
  CHECK_EQ(mprotect(start + 32 * MiB, MiB, PROT_READ), 0);
  CHECK_EQ(error_of(mremap(start, size, 2 * size, MREMAP_MAYMOVE)), EFAULT);
  check_as_written(start, size);
  errno = EDOM;
  CHECK_EQ(munmap(mremap(map_own(MiB), MiB, 16 * MiB, MREMAP_MAYMOVE), 16 * MiB), 0);
  CHECK_EQ(errno, EDOM);
}

SCENARIO(a_move_that_is_refused_leaves_the_mapping_whole, with_and_without) {
  need("mseal");
  constexpr std::size_t size = 64 * MiB;
  constexpr long sys_mseal = 462;
  char *const start = partly_written(size), *const target = map_own(2 * size, PROT_NONE);
  CHECK_EQ(syscall(sys_mseal, target, 4096L, 0L), 0);
  CHECK_EQ(error_of(mremap(start, size, 2 * size, MREMAP_MAYMOVE | MREMAP_FIXED, target)), EPERM);
  check_as_written(start, size);
}

SCENARIO(a_program_that_serves_its_own_faults_gets_empty_mappings, {"POLICY=auto"}) {
  for (int i = 0; i < 8; ++i) write_slowly(map_own(MiB), MiB);
  // Whether or not it is allowed.
  syscall(SYS_userfaultfd, 0);
  for (int i = 0; i < 8; ++i) {
    char* const start = map_own(MiB);
    std::array<unsigned char, MiB / 4096> resident{};
    CHECK(mincore(start, MiB, resident.data()) == 0 && is_zero(resident.data(), resident.size()));
    write_slowly(start, MiB);
  }
}

SCENARIO(a_confined_program_makes_only_its_own_calls_on_mappings, {"POLICY=auto"}) {
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  for (const std::uint32_t call : {SYS_openat, SYS_mincore, SYS_clone}) fake_result(call, kills);
  fake_result(SYS_madvise, kills, Argument{2, 23 /* MADV_POPULATE_WRITE */});
  fill(map_own(16 * MiB), 16 * MiB);
  CHECK(is_zero(map_own(16 * MiB, readable_and_writable, private_anonymous | MAP_POPULATE), 16 * MiB));
  for (int i = 0; i < 8; ++i) fill(map_own(MiB), MiB);
}

SCENARIO(the_place_beside_a_small_mapping_can_be_had, with_and_without) {
  for (int round = 0; round < 20; ++round) {
    for (int i = 0; i < 9; ++i) fill(map_own(256 * KiB), 256 * KiB);
    char* const last = map_own(256 * KiB);
    fill(last, 256 * KiB);
    if (void* const below =
            mmap(last - page_size, page_size, PROT_READ, private_anonymous | MAP_FIXED_NOREPLACE, -1, 0);
        below == MAP_FAILED) {
      // Then it is someone's, and stays so.
      map_own(256 * KiB);
      CHECK(!is_vacant(last - page_size));
    }
    CHECK_EQ(munmap(last, 256 * KiB), 0);
    CHECK(is_vacant(last));
    CHECK(is_zero(map_own(256 * KiB), 256 * KiB));
  }
}

SCENARIO(a_range_that_was_replaced_behind_our_back_keeps_its_data, {"POLICY=auto"}) {
  constexpr std::size_t size = 64 * MiB;
  for (const int kind : {MAP_PRIVATE, MAP_SHARED}) {
    char* const start = partly_written(size);
    CHECK_EQ(unseen_call(SYS_munmap, start, size), 0);
    let_the_background_look();
    CHECK_EQ(unseen_call(SYS_mmap, start, size, readable_and_writable, kind | MAP_ANONYMOUS | MAP_FIXED),
             reinterpret_cast<long>(start));
    fill(start, size, 3);
    for (int i = 0; i < 8; ++i) let_the_background_look();
    char* const moved = static_cast<char*>(mremap(start, size, size + MiB, MREMAP_MAYMOVE));
    CHECK(moved != MAP_FAILED && is_filled(moved, size, 3));
  }
}

SCENARIO(mappings_fit_under_a_limit_as_they_would_without_us, with_and_without) {
  char* const start = partly_written(256 * MiB);
  const rlimit limit{status_bytes("VmSize") + 96 * MiB, RLIM_INFINITY};
  CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  map_own(page_size, PROT_READ, private_anonymous, start + 256 * MiB);
  void* const grown = mremap(start, 256 * MiB, 288 * MiB, MREMAP_MAYMOVE);
  CHECK(grown != MAP_FAILED);
  check_as_written(static_cast<char*>(grown), 256 * MiB);
  for (int i = 0; i < 48; ++i) fill(map_own(MiB), MiB);
  // With room for a second mapping of the new size, but not for the growth on top of it.
  const rlimit wider{status_bytes("VmSize") + 520 * MiB, RLIM_INFINITY};
  CHECK_EQ(setrlimit(RLIMIT_AS, &wider), 0);
  void* const again = mremap(grown, 288 * MiB, 512 * MiB, MREMAP_MAYMOVE);
  CHECK(again != MAP_FAILED);
  check_as_written(static_cast<char*>(again), 256 * MiB);
}

SCENARIO(threads_and_signal_handlers_map_and_unmap_at_random, with_and_without) {
  static std::atomic<long> handled = 0;
  std::signal(SIGPROF, [](int) {
    const int error = errno;
    void* const start = mmap(nullptr, 64 * KiB, readable_and_writable, private_anonymous, -1, 0);
    if (start != MAP_FAILED && munmap(std::memset(start, 1, 64 * KiB), 64 * KiB) == 0) ++handled;
    errno = error;
  });
  const itimerval often{{0, 500}, {0, 500}};
  setitimer(ITIMER_PROF, &often, nullptr);
  const auto work = [](unsigned seed) {
    std::mt19937 random(seed);
    struct Own {
      char* start;
      std::size_t size, written;
    };
    std::array<Own, 8> owned{};
    for (int step = 0; step < 300; ++step) {
      auto& [start, size, written] = owned.at(random() % owned.size());
      const std::size_t next = page_size * (1 + random() % (std::size_t{8} << random() % 10));
      CHECK(is_filled(start, written, seed));
      const unsigned action = start == nullptr ? 0 : random() % 4;
      if (action == 0) {
        if (start != nullptr) CHECK_EQ(munmap(start, size), 0);
        start = map_own(size = next);
        written = 0;
      } else if (action == 1) {
        CHECK_EQ(madvise(start, size, MADV_DONTNEED), 0);
        written = 0;
      } else {
        start = static_cast<char*>(mremap(start, size, next, MREMAP_MAYMOVE));
        CHECK(start != MAP_FAILED);
        written = std::min(written, size = next);
      }
      CHECK(is_filled(start, written, seed) && (written == size || is_zero(start + size - 64, 64)));
      if (random() % 8 != 0) fill(start, written = size, seed);
    }
  };
  { const std::jthread first(work, 1), second(work, 2), third(work, 3); }
  CHECK_LE(1, handled.load());
}

SCENARIO(other_system_calls_pass_through_whole, with_and_without) {
  CHECK_EQ(syscall(SYS_getpid), getpid());
  CHECK(syscall(SYS_close, -1) == -1 && errno == EBADF);
  // All six arguments.
  const int file = memfd_create("pages", 0);
  CHECK_EQ(pwrite(file, "x", 1, page_size), 1);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  CHECK_EQ(*reinterpret_cast<char*>(syscall(SYS_mmap, nullptr, page_size, PROT_READ, MAP_SHARED, file, page_size)),
           'x');
  const char byte = 'y';
  char copy = 0;
  const iovec from{const_cast<char*>(&byte), 1}, to{&copy, 1};
  CHECK(syscall(SYS_process_vm_readv, getpid(), &to, 1L, &from, 1L, 1L) == -1 && errno == EINVAL);
}
