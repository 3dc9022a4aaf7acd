#include "apps/replica/tensor_allocator.hpp"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <cstdint>
#include <cstdlib>

namespace lockstep {
namespace {

/// The byte before a tensor's data says how far into its block that data begins.
class MallocAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = bytes > 0 ? take(bytes) : nullptr;
    return {data, data, release, c10::DeviceType::CPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static constexpr std::size_t alignment = c10::gAlignment;
  static_assert(alignment <= UINT8_MAX);

  static void* take(std::size_t bytes) {
    auto* block = static_cast<std::uint8_t*>(std::malloc(bytes + alignment));
    // The adapter knows a lack of memory by these words, which are LibTorch's.
    TORCH_CHECK(block != nullptr, "can't allocate memory: you tried to allocate ", bytes, " bytes");
    const std::size_t offset = alignment - reinterpret_cast<std::uintptr_t>(block) % alignment;
    block[offset - 1] = static_cast<std::uint8_t>(offset);
    return block + offset;
  }

  static void release(void* data) {
    if (auto* first = static_cast<std::uint8_t*>(data)) std::free(first - first[-1]);
  }
};

}  // namespace

void allocate_tensors_with_malloc() {
  static MallocAllocator allocator;
  c10::SetCPUAllocator(&allocator);
}

}  // namespace lockstep
