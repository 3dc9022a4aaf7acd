#pragma once

#include <boost/pfr/core.hpp>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/bytes.hpp"
#include "lockstep/error.hpp"

/// Turns messages into bytes and back. A message is a number, an enum, a string, a vector, map,
/// optional or variant of messages, or a plain struct of them. Both ends are the same build, on
/// 64-bit little-endian processors, so numbers travel as they lie in memory.
namespace lockstep::futures {

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
concept Sequence = is_a<T, std::vector> || is_a<T, std::basic_string>;

class Writer {
 public:
  template <class T>
  void write(const T& value) {
    if constexpr (Scalar<T>) {
      append(&value, sizeof value);
    } else if constexpr (Sequence<T>) {
      write(value.size());
      if constexpr (Scalar<typename T::value_type>) {
        append(value.data(), value.size() * sizeof(typename T::value_type));
      } else {
        for (const auto& element : value) write(element);
      }
    } else if constexpr (is_a<T, std::map>) {
      write(value.size());
      for (const auto& [key, mapped] : value) {
        write(key);
        write(mapped);
      }
    } else if constexpr (is_a<T, std::optional>) {
      write(value.has_value());
      if (value) write(*value);
    } else if constexpr (is_a<T, std::variant>) {
      write(value.index());
      std::visit([this](const auto& held) { this->write(held); }, value);
    } else if constexpr (!std::is_empty_v<T>) {
      boost::pfr::for_each_field(value, [this](const auto& field) { this->write(field); });
    }
  }

  [[nodiscard]] Bytes take() { return std::move(bytes_); }

 private:
  /// Where GCC 12 inlines this, it warns of overflows that cannot happen.
  [[gnu::noinline]] void append(const void* data, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(data);
    bytes_.insert(bytes_.end(), first, first + size);
  }

  Bytes bytes_;
};

/// Reads what a `Writer` wrote. Bytes that are no such message give an `Error`.
class Reader {
 public:
  explicit Reader(ByteView bytes) : rest_(bytes) {}

  template <class T>
  T read() {
    T value{};
    if constexpr (std::is_same_v<T, bool>) {
      value = read<std::uint8_t>() != 0;
    } else if constexpr (Scalar<T>) {
      extract(&value, sizeof value);
    } else if constexpr (Sequence<T>) {
      using Element = typename T::value_type;
      if constexpr (Scalar<Element>) {
        value.resize(read_count(sizeof(Element)));
        extract(value.data(), value.size() * sizeof(Element));
      } else {
        for (std::size_t left = read_count(1); left > 0; --left) value.push_back(read<Element>());
      }
    } else if constexpr (is_a<T, std::map>) {
      for (std::size_t left = read_count(1); left > 0; --left) {
        auto key = read<typename T::key_type>();
        value.emplace(std::move(key), read<typename T::mapped_type>());
      }
    } else if constexpr (is_a<T, std::optional>) {
      if (read<bool>()) value = read<typename T::value_type>();
    } else if constexpr (is_a<T, std::variant>) {
      value = read_alternative<T>(read<std::size_t>());
    } else if constexpr (!std::is_empty_v<T>) {
      boost::pfr::for_each_field(value, [this]<class F>(F& field) { field = this->read<F>(); });
    }
    return value;
  }

  /// Reads a value that must end the message.
  template <class T>
  T read_last() {
    T value = read<T>();
    require(rest_.empty());
    return value;
  }

 private:
  static void require(bool condition) {
    if (!condition) {
      throw Error("malformed message; are the coordinator and its replicas the same build?");
    }
  }

  template <class Variant, std::size_t Index = 0>
  Variant read_alternative(std::size_t index) {
    if constexpr (Index + 1 < std::variant_size_v<Variant>) {
      if (index != Index) return read_alternative<Variant, Index + 1>(index);
    }
    require(index == Index);
    return read<std::variant_alternative_t<Index, Variant>>();
  }

  std::size_t read_count(std::size_t least_element_size) {
    const auto count = read<std::size_t>();
    require(count <= rest_.size() / least_element_size);
    return count;
  }

  void extract(void* data, std::size_t size) {
    require(size <= rest_.size());
    if (size > 0) std::memcpy(data, rest_.data(), size);
    rest_ = rest_.subspan(size);
  }

  ByteView rest_;
};

template <class... Messages>
Bytes encode(const Messages&... messages) {
  Writer writer;
  (writer.write(messages), ...);
  return writer.take();
}

template <class Message>
Message decode(ByteView bytes) {
  return Reader(bytes).read_last<Message>();
}

}  // namespace lockstep::futures
