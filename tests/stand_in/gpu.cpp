#include "tests/stand_in/gpu.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

namespace lockstep::test::stand_in {
namespace {

constexpr int gpus_in_machine = 8;
constexpr std::size_t arena_bytes = std::size_t{1} << 30;
constexpr std::size_t alignment = 256;
constexpr int poison = 0xff;
constexpr std::chrono::milliseconds quiet{5};

thread_local int selected = 0;

}  // namespace

void note(const std::string& event) {
  if (const char* path = std::getenv("STAND_IN_JOURNAL")) {
    std::ofstream(path, std::ios::app) << event + "\n";
  }
}

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("STAND_IN_FAULT");
  return fault != nullptr && fault == name;
}

/// GPU 5's UUID begins with "GPU-05". As in CUDA, the list ends at its first bad entry.
std::vector<int> visible_gpus() {
  const char* given = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream list(given != nullptr ? given : "0,1,2,3,4,5,6,7");
  std::vector<int> gpus;
  for (std::string entry; std::getline(list, entry, ',');) {
    if (entry.starts_with("GPU-0")) entry = entry.substr(5, 1);
    if (entry.size() != 1 || entry[0] < '0' || entry[0] >= '0' + gpus_in_machine) break;
    if (!has_fault("gpu-" + entry + "-is-gone")) gpus.push_back(entry[0] - '0');
  }
  return gpus;
}

Gpu::Call::Call() : gpu_(instance()), lock_(gpu_.mutex_) { gpu_.last_call_ = Clock::now(); }

Gpu::Gpu()
    : arena_(static_cast<std::byte*>(::mmap(nullptr, arena_bytes, PROT_NONE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  std::thread([this] { run_when_quiet(); }).detach();
}

Gpu& Gpu::instance() {
  static Gpu& gpu = *new Gpu;  // Its thread runs until the process ends.
  return gpu;
}

int Gpu::use_context() {
  const int gpu = visible_gpus().at(selected);
  if (contexts_.insert(gpu).second) note("context on " + std::to_string(gpu));
  return gpu;
}

void Gpu::select(int ordinal) { selected = ordinal; }

int Gpu::selected_ordinal() { return selected; }

std::size_t Gpu::total_bytes() {
  const char* given = std::getenv("STAND_IN_MEMORY");
  return given != nullptr ? std::stoul(given) : arena_bytes;
}

std::size_t Gpu::free_bytes() const {
  std::size_t left = total_bytes();
  for (const auto& [memory, bytes] : allocated_) left -= bytes;
  return left;
}

void* Gpu::allocate(std::size_t bytes) {
  // A gap after each, so that no range can run on into the next one.
  const std::size_t room = (bytes / alignment + 2) * alignment;
  if (bytes > free_bytes() || room > arena_bytes - used_) return nullptr;
  note("allocate");
  std::byte* memory = arena_ + used_;
  used_ += room;
  allocated_[memory] = bytes;
  protect(PROT_READ | PROT_WRITE);
  std::memset(memory, poison, room);
  if (!at_once_) protect(PROT_NONE);
  return memory;
}

void* Gpu::allocate_pinned(std::size_t bytes) {
  note("allocate pinned");
  auto* memory = new std::byte[bytes];
  pinned_[memory] = bytes;
  return std::memset(memory, poison, bytes);
}

bool Gpu::free(void* memory) {
  drain(nullptr);
  return allocated_.erase(static_cast<std::byte*>(memory)) == 1;
}

bool Gpu::free_pinned(void* memory) {
  drain(nullptr);
  if (pinned_.erase(static_cast<std::byte*>(memory)) == 0) return false;
  delete[] static_cast<std::byte*>(memory);
  return true;
}

bool Gpu::in_arena(const void* memory) const { return covers({{arena_, arena_bytes}}, memory, 1); }

bool Gpu::is_allocated(const void* memory, std::size_t bytes) const {
  return covers(allocated_, memory, bytes);
}

bool Gpu::is_pinned(const void* memory, std::size_t bytes) const {
  return covers(pinned_, memory, bytes);
}

bool Gpu::covers(const Ranges& ranges, const void* memory, std::size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(memory);
  const auto after = ranges.upper_bound(begin);
  if (after == ranges.begin()) return false;
  const auto& [first, size] = *std::prev(after);
  return begin + bytes <= first + size;
}

void Gpu::enqueue(cudaStream_t stream, Work work) {
  use_context();
  streams_[stream == nullptr ? cudaStreamLegacy : stream].push_back({++queued_, std::move(work)});
}

void Gpu::run_later(cudaStream_t stream, const std::function<void()>& action) {
  enqueue(stream, [action] {
    action();
    return true;
  });
}

void Gpu::advance(const std::function<bool()>& enough) {
  if (streams_.empty()) return;
  protect(PROT_READ | PROT_WRITE);
  while (!enough() && finish_newest()) {
  }
  protect(PROT_NONE);
}

void Gpu::drain(cudaStream_t stream) {
  note("sync");
  const auto idle = [&] {
    return stream == nullptr ? streams_.empty() : !streams_.contains(stream);
  };
  for (advance(idle); !idle(); advance(idle)) std::this_thread::sleep_for(quiet / 5);
}

/// A replica may wait for its next call while its peers wait for its GPU.
void Gpu::run_when_quiet() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::scoped_lock lock(mutex_);
    if (Clock::now() - last_call_ > quiet) advance([] { return false; });
  }
}

bool Gpu::finish_newest() {
  std::map<std::size_t, cudaStream_t, std::greater<>> heads;
  for (const auto& [stream, queue] : streams_) heads[queue.front().number] = stream;
  for (const auto& [number, stream] : heads) {
    std::deque<Queued>& queue = streams_[stream];
    if (!queue.front().work()) continue;
    queue.pop_front();
    if (queue.empty()) streams_.erase(stream);
    return true;
  }
  return false;
}

void Gpu::protect(int access) { ::mprotect(arena_, used_, access); }

}  // namespace lockstep::test::stand_in
