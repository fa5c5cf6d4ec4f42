// What a random program does in one of its phases, drawn from a seed.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>

namespace drawn {

inline constexpr double KiB = 1024, MiB = 1024 * KiB;

// SplitMix64, so that a seed means the same program with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30U) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27U) * 0x94d049bb133111eb;
    return value ^ value >> 31U;
  }
  std::size_t below(std::size_t count) { return next() % count; }
  double share() { return static_cast<double>(next() >> 11U) * 0x1p-53; }
  bool happens(double chance) { return chance != 0 && share() < chance; }
  double between(double low, double high) { return low == high ? low : low * std::pow(high / low, share()); }

  template <class Value, class... Others>
  Value one_of(Value first, Others... others) {
    return std::array<Value, 1 + sizeof...(others)>{first, others...}[below(1 + sizeof...(others))];
  }

 private:
  std::uint64_t state_;
};

enum class Touch { all, zeros, share, first_kilobyte, strided, later, mixed };
enum class Life { brief, queue, stack, random, batch };
enum class Threads { one, busy, by_turns, short_lived, handing_off, idle_crowd };
enum class Resize { none, small_steps, doubling, halving, any_size };
enum class Source { malloc, mapped, committed, purged };

struct Phase {
  double min_bytes, max_bytes, live_bytes;
  Touch touch;
  double touched_share;
  Life life;
  Threads threads;
  std::size_t thread_count;
  Resize resize;
  double resize_chance, calloc_chance, align_chance;
  double kept_share;  // Of the blocks that are live at its end.
  std::size_t forks;
  Source source;  // A committed block is reserved first. A purged one is filled and discarded before its use.

  explicit Phase(Random& random)
      : min_bytes(random.between(16, 48 * MiB)),
        max_bytes(std::min(96 * MiB, min_bytes * random.one_of(1.0, 1.0, 2.0, 8.0, 64.0, 4096.0))),
        live_bytes(random.between(2 * MiB, 256 * MiB)),
        touch(random.one_of(Touch::all, Touch::all, Touch::all, Touch::zeros, Touch::share, Touch::first_kilobyte,
                            Touch::strided, Touch::later, Touch::mixed)),
        touched_share(0.05 + 0.9 * random.share()),
        life(static_cast<Life>(random.below(5))),
        threads(random.happens(0.5) ? Threads::one : static_cast<Threads>(1 + random.below(5))),
        thread_count(threads == Threads::one           ? 1
                     : threads == Threads::handing_off ? 2
                     : threads == Threads::idle_crowd  ? 20 + random.below(200)
                                                       : 2 + random.below(5)),
        resize(random.happens(0.5) ? Resize::none : static_cast<Resize>(1 + random.below(4))),
        resize_chance(resize == Resize::none ? 0 : random.one_of(0.05, 0.25, 1.0)),
        calloc_chance(random.one_of(0.0, 0.0, 0.25, 1.0)),
        align_chance(random.one_of(0.0, 0.0, 0.0, 0.1, 1.0)),
        kept_share(random.one_of(0.0, 0.0, 0.02, 0.3, 1.0)),
        forks(random.happens(0.15) ? 1 + random.below(4) : 0),
        source(min_bytes >= 32 * KiB && random.happens(0.4)
                   ? random.one_of(Source::mapped, Source::mapped, Source::committed, Source::purged)
                   : Source::malloc) {}

  double mean_bytes() const {
    return min_bytes == max_bytes ? min_bytes : (max_bytes - min_bytes) / std::log(max_bytes / min_bytes);
  }

  std::size_t live_blocks() const {
    return life == Life::brief ? thread_count
                               : static_cast<std::size_t>(std::clamp(live_bytes / mean_bytes(), 1.0, 4e5));
  }

  // Enough for a tenth of a second or so.
  std::size_t blocks() const {
    const double touched = touch == Touch::first_kilobyte ? std::min(mean_bytes(), 16 * KiB) : mean_bytes();
    const double page_tables = std::min(mean_bytes(), 32 * MiB) / 2000;
    const double nanoseconds =
        120 + touched / 5 + calloc_chance * mean_bytes() / 20 + page_tables + resize_chance * (400 + 8 * page_tables);
    const double faults = source == Source::malloc ? 0 : 3000 + (source == Source::purged ? mean_bytes() : touched) / 3;
    return std::max(2 * live_blocks(), static_cast<std::size_t>(1e8 / (nanoseconds + faults)));
  }

  void print() const {
    constexpr std::array touches = {"filled",  "zeroed",       "partly filled", "first KB",
                                    "strided", "filled later", "mixed"};
    constexpr std::array lives = {"brief", "queue", "stack", "random", "batch"};
    constexpr std::array crews = {"thread", "busy", "by turns", "short-lived", "handing off", "then idle"};
    constexpr std::array resizes = {"none", "small steps", "doubling", "halving", "any size"};
    constexpr std::array sources = {"blocks", "mappings", "committed mappings", "purged mappings"};
    std::printf(
        "%zu %s of %.0f to %.0f B, %zu live (%s), %s (%.2f); %zu %s; realloc %s %.2f, calloc %.2f, "
        "aligned %.2f; keeps %.2f; %zu forks\n",
        blocks(), sources[static_cast<std::size_t>(source)], min_bytes, max_bytes, live_blocks(),
        lives[static_cast<std::size_t>(life)], touches[static_cast<std::size_t>(touch)], touched_share, thread_count,
        crews[static_cast<std::size_t>(threads)], resizes[static_cast<std::size_t>(resize)], resize_chance,
        calloc_chance, align_chance, kept_share, forks);
  }
};

}  // namespace drawn
