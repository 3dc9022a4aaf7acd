#include "tests/emulator/fibres.hpp"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <span>
#include <stdexcept>
#include <vector>

namespace lockstep::test::emulator {
namespace {

namespace context = boost::context;

enum class Stop : std::uint8_t { barrier, exchange, end };

struct Thread {
  context::fiber fibre;  ///< While the thread runs, this is the scheduler's.
  Stop stop = Stop::barrier;
  int barriers = 0;
  int exchanges = 0;
};

Thread* running = nullptr;

/// Two sets, since a lane sends its next message before the later lanes have read the last.
std::array<std::array<Message, warp_size>, 2> messages;

void yield(Stop stop) {
  Thread& self = *running;
  self.stop = stop;
  self.fibre = std::move(self.fibre).resume();
}

unsigned in_order(unsigned i, std::size_t count) {
  return settings.reversed ? static_cast<unsigned>(count) - 1 - i : i;
}

/// Until each lane has reached a barrier or its end.
void run_warp(std::span<Thread> lanes, unsigned first_thread) {
  while (true) {
    for (unsigned i = 0; i < lanes.size(); ++i) {
      const unsigned lane = in_order(i, lanes.size());
      if (lanes[lane].stop == Stop::end) continue;
      running = &lanes[lane];
      thread_index = {first_thread + lane, 0, 0};
      context::fiber rest = std::move(lanes[lane].fibre).resume();
      lanes[lane].fibre = std::move(rest);
    }
    const auto exchanging = std::ranges::count(lanes, Stop::exchange, &Thread::stop);
    if (exchanging == 0) return;
    if (exchanging < warp_size) throw std::logic_error("only part of a warp is at an exchange");
  }
}

void run_block(const std::function<void()>& kernel) {
  static auto& stacks = *new context::pooled_fixedsize_stack(64 << 10);
  std::vector<Thread> threads(block_shape.x);
  for (Thread& thread : threads) {
    thread.fibre = {std::allocator_arg, stacks, [&](context::fiber&& scheduler) {
                      thread.fibre = std::move(scheduler);
                      kernel();
                      thread.stop = Stop::end;
                      return std::move(thread.fibre);
                    }};
  }
  const std::size_t warps = threads.size() / warp_size;
  while (std::ranges::count(threads, Stop::barrier, &Thread::stop) > 0) {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = in_order(i, warps) * warp_size;
      run_warp(std::span(threads).subspan(first, warp_size), first);
    }
  }
}

}  // namespace

/// Blocks of whole warps, in one dimension, are all that Lockstep uses.
bool is_launchable(dim3 grid, dim3 block) {
  return grid.x > 0 && grid.y > 0 && grid.y <= 65'535 && grid.z == 1 && block.x > 0 &&
         block.x <= 1024 && block.x % warp_size == 0 && block.y == 1 && block.z == 1;
}

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  grid_shape = grid;
  block_shape = block;
  for (unsigned y = 0; y < grid.y; ++y) {
    for (unsigned x = 0; x < grid.x; ++x) {
      block_index = {in_order(x, grid.x), in_order(y, grid.y), 0};
      run_block(kernel);
    }
  }
}

void barrier() {
  if (running->barriers++ != settings.skipped_barrier) yield(Stop::barrier);
}

const std::array<Message, warp_size>& exchange(const Message& own) {
  std::array<Message, warp_size>& all = messages[running->exchanges++ % 2];
  all[thread_index.x % warp_size] = own;
  yield(Stop::exchange);
  return all;
}

}  // namespace lockstep::test::emulator
