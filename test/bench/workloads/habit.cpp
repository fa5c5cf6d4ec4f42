// One cell of the grid: threads that repeat one habit at one size. Prints "metric=<ns for a round>".
#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

char* kept(void* block) {
  if (block == nullptr) std::abort();
  asm volatile("" : : "r"(block) : "memory");
  return static_cast<char*>(block);
}

char* filled(void* block, std::size_t size) { return kept(std::memset(kept(block), 1, size)); }

void fill(std::size_t size) { std::free(filled(std::malloc(size), size)); }
void clear_and_fill(std::size_t size) { std::free(filled(std::calloc(1, size), size)); }
void use_the_start(std::size_t size) { std::free(filled(std::malloc(size), std::min<std::size_t>(size, 1024))); }
void fill_aligned(std::size_t size) { std::free(filled(memalign(4096, size), size)); }
void shrink(std::size_t size) { std::free(kept(std::realloc(filled(std::malloc(size), size), size / 2))); }

void grow_by_bytes(std::size_t size) {
  char* block = kept(std::malloc(size));
  for (std::size_t added = 0; added < std::min<std::size_t>(size, 32'768); added += 8) {
    block = kept(std::realloc(block, size + added + 8));
    filled(block + size + added, 8);
  }
  std::free(block);
}

void grow_by_doubling(std::size_t size) {
  char* block = nullptr;
  for (std::size_t old = 0, next = 16; old < size; old = next, next = std::min(size, 2 * next)) {
    block = kept(std::realloc(block, next));
    filled(block + old, next - old);
  }
  std::free(block);
}

void take_many(std::size_t size) {
  std::array<char*, 1000> blocks;  // Filled as far as it is used.
  const std::size_t count = std::clamp<std::size_t>((64 << 20) / size, 2, blocks.size());
  for (std::size_t i = 0; i < count; ++i) blocks[i] = filled(std::malloc(size), size);
  for (std::size_t i = 0; i < count; ++i) std::free(blocks[i]);
}

// As a server may for each request.
void use_a_thread(std::size_t size) {
  std::thread([size] {
    const std::array blocks = {filled(std::malloc(24), 24), filled(std::malloc(100), 100),
                               filled(std::malloc(700), 700),
                               filled(std::malloc(size), std::min<std::size_t>(size, 1 << 20))};
    for (char* const block : blocks) std::free(block);
  }).join();
}

struct Habit {
  std::string_view name;
  void (*round)(std::size_t);
};

constexpr std::array<Habit, 9> habits = {{{"fill", fill},
                                          {"calloc", clear_and_fill},
                                          {"start", use_the_start},
                                          {"steps", grow_by_bytes},
                                          {"doubling", grow_by_doubling},
                                          {"many", take_many},
                                          {"aligned", fill_aligned},
                                          {"shrink", shrink},
                                          {"thread", use_a_thread}}};

// The first rounds count too, since a program pays for them.
double nanoseconds_for_round(const Habit& habit, std::size_t size, std::chrono::milliseconds length) {
  const Clock::time_point start = Clock::now();
  std::size_t rounds = 0;
  while (Clock::now() - start < length) {
    for (const std::size_t end = rounds + rounds / 8 + 1; rounds < end; ++rounds) habit.round(size);
  }
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count() / static_cast<double>(rounds);
}

}  // namespace

int main(int argc, char** argv) {
  const auto* const habit = std::ranges::find(habits, argc == 5 ? argv[1] : "", &Habit::name);
  if (habit == habits.end()) return std::fputs("usage: habit NAME BYTES THREADS MILLISECONDS\n", stderr), 2;
  const std::size_t size = std::strtoull(argv[2], nullptr, 10);
  const std::chrono::milliseconds length(std::atoi(argv[4]));
  std::vector<double> times(std::strtoull(argv[3], nullptr, 10));
  {
    std::vector<std::jthread> others;
    for (std::size_t i = 1; i < times.size(); ++i)
      others.emplace_back([&, i] { times[i] = nanoseconds_for_round(*habit, size, length); });
    times[0] = nanoseconds_for_round(*habit, size, length);
  }
  std::printf("metric=%.3f\n", *std::ranges::max_element(times));
}
