#include "src/checkpoint/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "src/support/json.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using nlohmann::json;

constexpr std::size_t max_name_bytes = 1024;
constexpr std::size_t max_dimensions = 64;
constexpr const char* metadata_key = "__metadata__";

/// In the order of `DType`.
constexpr std::array<std::string_view, 10> dtype_names{"F64", "F32", "F16", "BF16", "I64",
                                                       "I32", "I16", "I8",  "U8",   "BOOL"};

void require_that(bool condition, std::string_view problem) {
  if (!condition) throw UsageError(fmt::format("not a valid safetensors file: {:.200}", problem));
}

void require_plausible(const std::string& name, std::size_t dimensions) {
  require(name.size() <= max_name_bytes && dimensions <= max_dimensions,
          "the tensor '{:.60}' has a name of over {} bytes, or over {} dimensions", name,
          max_name_bytes, max_dimensions);
}

struct Entry {
  std::array<std::uint64_t, 2> offsets;
  std::string name;
  DType dtype;
  Shape shape;
};

/// In the order of their data.
std::vector<Entry> parse_header(std::string_view text) {
  const json header = parse_json(text);
  require_that(header.is_object(), "its header is no JSON object");
  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name == metadata_key) continue;
    require_plausible(name, fields.at("shape").size());
    const auto dtype = fields.at("dtype").get<std::string>();
    const auto* known = std::ranges::find(dtype_names, dtype);
    require_that(known != dtype_names.end(),
                 fmt::format("'{}' has the unsupported type {}", name, dtype));
    entries.push_back({fields.at("data_offsets").get<std::array<std::uint64_t, 2>>(), name,
                       static_cast<DType>(known - dtype_names.begin()),
                       fields.at("shape").get<Shape>()});
  }
  std::ranges::sort(entries, {}, &Entry::offsets);
  return entries;
}

}  // namespace

std::uint64_t header_size(ByteView file) {
  std::array<std::byte, sizeof(std::uint64_t)> bytes{};
  std::ranges::copy(file.first(std::min(file.size(), bytes.size())), bytes.begin());
  return std::bit_cast<std::uint64_t>(bytes);
}

SafetensorsFile::SafetensorsFile(const TensorMap& tensors) {
  // With the widest types first, every tensor is aligned although the format allows no gaps.
  std::vector<const TensorMap::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return byte_size(entry->second.dtype, {}); });

  json header = {{metadata_key, {{"format", "pt"}}}};
  std::size_t end = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    if (name == metadata_key) throw UsageError(fmt::format("no tensor can be named '{}'", name));
    require_plausible(name, tensor.shape.size());
    if (tensor.data.size() != byte_size(tensor.dtype, tensor.shape)) {
      throw UsageError(fmt::format("the data of '{}' does not fit its shape", name));
    }
    header[name] = {{"dtype", dtype_names.at(static_cast<std::size_t>(tensor.dtype))},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + tensor.data.size()}}};
    data_.emplace_back(tensor.data);
    end += tensor.data.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  require(text.size() <= max_header_bytes && within_json_limits(text),
          "{} tensors are too many for the header of one safetensors file", tensors.size());
  const std::uint64_t header_bytes = text.size();
  header_.resize(sizeof header_bytes + header_bytes);
  std::memcpy(header_.data(), &header_bytes, sizeof header_bytes);
  std::ranges::copy(bytes_of(text), header_.begin() + sizeof header_bytes);
}

std::vector<ByteView> SafetensorsFile::pieces() const {
  std::vector<ByteView> all{header_};
  all.insert(all.end(), data_.begin(), data_.end());
  return all;
}

Bytes to_safetensors(const TensorMap& tensors) {
  const SafetensorsFile parts(tensors);
  std::size_t size = 0;
  for (const ByteView piece : parts.pieces()) size += piece.size();
  Bytes file(size);
  auto next = file.begin();
  for (const ByteView piece : parts.pieces()) next = std::ranges::copy(piece, next).out;
  return file;
}

TensorMap from_safetensors(ByteView file) {
  const std::uint64_t header_bytes = header_size(file);
  require_that(file.size() >= sizeof header_bytes, "it is too short for a header");
  file = file.subspan(sizeof header_bytes);
  require_that(header_bytes <= max_header_bytes,
               fmt::format("its header is over {} bytes", max_header_bytes));
  require_that(header_bytes <= file.size(), "its header is cut short");
  const ByteView data = file.subspan(header_bytes);

  std::vector<Entry> entries;
  try {
    entries = parse_header(text_of(file.first(header_bytes)));
  } catch (const json::exception& error) {
    require_that(false, error.what());
  }

  TensorMap tensors;
  std::size_t end = 0;
  for (const auto& [offsets, name, dtype, shape] : entries) {
    const std::size_t size = byte_size(dtype, shape);
    require_that(size <= data.size() - end, fmt::format("it ends inside '{}'", name));
    require_that(offsets[0] == end && offsets[1] == end + size,
                 fmt::format("the offsets of '{}' do not fit its shape or its neighbours", name));
    const ByteView bytes = data.subspan(end, size);
    tensors[name] = {dtype, shape, {bytes.begin(), bytes.end()}};
    end += size;
  }
  require_that(end == data.size(), "bytes follow the last tensor");
  return tensors;
}

}  // namespace lockstep
