/* Usage: ask_machine ABILITY [BYTES]
   Asks the kernel or glibc whether it can do something. Prints "yes", or else why a test that needs it is skipped.
   It is a program of its own because the library also wraps syscall(), so a preloaded process cannot go around it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Older headers lack these. */
enum { advice_pageout = 21, advice_collapse = 25, remap_dontunmap = 4, sys_mseal = 462 };

static size_t bytes = 4096;

static void* mapped(int protection) { return mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static bool has_thp(void) {
  char modes[64] = "";
  FILE* const file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
  return file != NULL && fgets(modes, sizeof modes, file) != NULL && strstr(modes, "[never]") == NULL &&
         getpagesize() == 4096 && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) != 1;
}

static bool scans_pages(void) {
  /* PAGEMAP_SCAN, over an empty range. */
  uint64_t scan[12] = {sizeof scan};
  return ioctl(open("/proc/self/pagemap", O_RDONLY), _IOWR('f', 16, uint64_t[12]), scan) >= 0;
}

static bool traces(void) {
  const pid_t child = fork();
  if (child == 0) _exit(ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0);
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

static bool filters_calls(void) {
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  const struct sock_fprog program = {1, &allow};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

static bool maps(void) { return mapped(PROT_READ | PROT_WRITE) != MAP_FAILED; }
static bool locks(void) { return mlock2(mapped(PROT_READ), bytes, MLOCK_ONFAULT) == 0; }
static bool reclaims(void) { return madvise(NULL, 0, advice_pageout) == 0; }
static bool collapses(void) { return madvise(NULL, 0, advice_collapse) == 0; }
static bool seals(void) { return syscall(sys_mseal, mapped(PROT_NONE), bytes, 0L) == 0; }
static bool has_numa(void) { return syscall(SYS_get_mempolicy, NULL, NULL, 0L, NULL, 0L) == 0; }
static bool unshares(void) { return unshare(CLONE_THREAD) == 0; }
static bool has_glibc_2_35(void) { return strverscmp(gnu_get_libc_version(), "2.35") >= 0; }
static bool remaps_a_copy(void) {
  return syscall(SYS_mremap, mapped(PROT_READ), bytes, bytes, MREMAP_MAYMOVE | remap_dontunmap, NULL) != -1;
}

static const struct {
  const char* name;
  bool (*holds)(void);
  const char* otherwise;
} abilities[] = {
    {"thp", has_thp, "it needs transparent huge pages of 2 MiB"},
    {"PAGEMAP_SCAN", scans_pages, "measuring pages needs Linux 6.7"},
    {"ptrace", traces, "this sandbox forbids ptrace"},
    {"seccomp", filters_calls, "seccomp filters are not available"},
    {"mmap", maps, "this machine does not grant that much memory"},
    {"mlock", locks, "it needs CAP_IPC_LOCK, or a higher locked-memory limit"},
    {"MADV_PAGEOUT", reclaims, "MADV_PAGEOUT needs Linux 5.4"},
    {"MADV_COLLAPSE", collapses, "MADV_COLLAPSE needs Linux 6.1"},
    {"MREMAP_DONTUNMAP", remaps_a_copy, "MREMAP_DONTUNMAP needs Linux 5.7"},
    {"mseal", seals, "mseal needs Linux 6.10"},
    {"numa", has_numa, "this system has no NUMA policies"},
    {"unshare", unshares, "this sandbox forbids unshare"},
    {"glibc.malloc.hugetlb", has_glibc_2_35, "the tunable needs glibc 2.35"},
};

int main(int argc, char** argv) {
  if (argc > 2) bytes = strtoull(argv[2], NULL, 10);
  for (size_t i = 0; argc > 1 && i < sizeof abilities / sizeof *abilities; ++i) {
    if (strcmp(argv[1], abilities[i].name) == 0)
      return printf("%s", abilities[i].holds() ? "yes" : abilities[i].otherwise) < 0;
  }
  fputs("There is no such ability.\n", stderr);
  return 2;
}
