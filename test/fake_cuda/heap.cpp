// Device addresses, which the CPU cannot touch, and the bytes behind them, which are in a file that IPC can share.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "state.hpp"

namespace fake {
namespace {

constexpr std::size_t heap_bytes = std::size_t{256} << 30U;

struct Heap {
  Heap() {
    void* const reserved =
        mmap(nullptr, heap_bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    bytes = static_cast<char*>(mmap(nullptr, heap_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0));
    if (reserved == MAP_FAILED || bytes == MAP_FAILED || ftruncate(descriptor, heap_bytes) != 0) std::abort();
    start = round_up(reinterpret_cast<CUdeviceptr>(reserved), page);
    gaps[start] = heap_bytes;
  }

  int descriptor = memfd_create("fake-cuda", MFD_CLOEXEC);
  CUdeviceptr start = 0;
  char* bytes = nullptr;
  std::map<CUdeviceptr, std::size_t> gaps;
};

Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

// What each process has taken. That of one which has ended is free.
struct Usage {
  struct Member {
    std::atomic<pid_t> pid;
    std::array<std::atomic<std::size_t>, device_count> bytes;
  };
  std::array<Member, 64> members;
};

Usage& usage() {
  static Usage* const all = [] {
    const char* const path = std::getenv("FAKE_CUDA_SHARED");
    if (path == nullptr) return new Usage{};
    const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void* const mapped = mmap(nullptr, sizeof(Usage), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED || ftruncate(file, sizeof(Usage)) != 0 || close(file) != 0) std::abort();
    return static_cast<Usage*>(mapped);
  }();
  return *all;
}

std::atomic<std::size_t>& own_bytes(int device) {
  static Usage::Member& own = *std::ranges::find_if(usage().members, [](Usage::Member& member) {
    pid_t vacant = 0;
    return member.pid.compare_exchange_strong(vacant, getpid());
  });
  return own.bytes.at(static_cast<std::size_t>(device));
}

}  // namespace

// The lowest fit, so that addresses come back soon and stale records show.
CUdeviceptr reserve_addresses(std::size_t size) {
  const auto gap = std::ranges::find_if(heap().gaps, [&](const auto& entry) { return entry.second >= size; });
  if (gap == heap().gaps.end()) return 0;
  const auto [address, length] = *gap;
  heap().gaps.erase(gap);
  if (length > size) heap().gaps[address + size] = length - size;
  return address;
}

void release_addresses(CUdeviceptr address, std::size_t size) {
  auto& gaps = heap().gaps;
  if (const auto above = gaps.extract(address + size)) size += above.mapped();
  const auto next = gaps.lower_bound(address);
  if (next != gaps.begin() && std::prev(next)->first + std::prev(next)->second == address) {
    std::prev(next)->second += size;
  } else {
    gaps[address] = size;
  }
}

std::size_t used_bytes(int device) {
  std::size_t sum = own_bytes(device);
  for (Usage::Member& member : usage().members) {
    const std::atomic<std::size_t>& bytes = member.bytes.at(static_cast<std::size_t>(device));
    if (&bytes != &own_bytes(device) && bytes != 0 && kill(member.pid, 0) == 0) sum += bytes;
  }
  return sum;
}

CUdeviceptr take_pages(int device, std::size_t size) {
  if (size > state().total_bytes) return 0;
  own_bytes(device) += round_up(size, page);
  if (used_bytes(device) > state().total_bytes) return own_bytes(device) -= round_up(size, page), 0;
  return reserve_addresses(round_up(size, page));
}

void give_back_pages(int device, CUdeviceptr address, std::size_t size) {
  size = round_up(size, page);
  own_bytes(device) -= size;
  fallocate(heap().descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(heap_offset(address)),
            static_cast<off_t>(size));
  release_addresses(address, size);
}

char* bytes_at(CUdeviceptr address) { return heap().bytes + heap_offset(address); }
int heap_descriptor() { return heap().descriptor; }
std::size_t heap_offset(CUdeviceptr address) { return address - heap().start; }

}  // namespace fake
