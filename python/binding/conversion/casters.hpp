#pragma once

// How C++ values look in Python. Every file of the binding includes this, so that all agree.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "lockstep/lockstep.hpp"

namespace lockstep::python {

namespace nb = nanobind;

/// A string as a template's argument.
template <std::size_t Size>
struct Word {
  // NOLINTBEGIN(modernize-avoid-c-arrays, google-explicit-constructor)
  constexpr Word(const char (&text)[Size]) { std::copy_n(text, Size, letters); }
  char letters[Size]{};
  // NOLINTEND(modernize-avoid-c-arrays, google-explicit-constructor)
};

}  // namespace lockstep::python

namespace nanobind::detail {

// NOLINTBEGIN(readability-identifier-naming): nanobind sets these names.

/// An enumerator is a string in Python. `Words` are in the enumerators' order.
template <class Enum, lockstep::python::Word... Words>
struct word_caster {
  NB_TYPE_CASTER(Enum,
                 const_name("typing.Literal[") +
                     concat(const_name("'") + const_name(Words.letters) + const_name("'")...) +
                     const_name("]"))

  bool from_python(handle source, std::uint32_t flags, cleanup_list* cleanup) noexcept {
    make_caster<std::string_view> text;
    if (!text.from_python(source, flags, cleanup)) return false;
    const auto found = std::ranges::find(words, text.value);
    value = static_cast<Enum>(found - words.begin());
    return found != words.end();
  }

  static handle from_cpp(Enum enumerator, rv_policy /*policy*/, cleanup_list* /*list*/) noexcept {
    return PyUnicode_FromString(words[static_cast<std::size_t>(enumerator)]);
  }

  static constexpr std::array<const char*, sizeof...(Words)> words{Words.letters...};
};

template <>
struct type_caster<lockstep::Compression>
    : word_caster<lockstep::Compression, "none", "fp16", "bf16", "topk", "onebit"> {};
template <>
struct type_caster<lockstep::DType>
    : word_caster<lockstep::DType, "float64", "float32", "float16", "bfloat16", "int64", "int32",
                  "int16", "int8", "uint8", "bool"> {};
template <>
struct type_caster<lockstep::GossipGraph>
    : word_caster<lockstep::GossipGraph, "ring", "exponential", "complete"> {};
template <>
struct type_caster<lockstep::OnOutOfMemory> : word_caster<lockstep::OnOutOfMemory, "stop", "skip"> {
};
template <>
struct type_caster<lockstep::Per> : word_caster<lockstep::Per, "update", "batch", "epoch", "hand"> {
};
template <>
struct type_caster<lockstep::Precision>
    : word_caster<lockstep::Precision, "fp32", "bf16", "fp16", "tf32"> {};
template <>
struct type_caster<lockstep::Reduction> : word_caster<lockstep::Reduction, "ordered", "fast"> {};
template <>
struct type_caster<lockstep::StopReason>
    : word_caster<lockstep::StopReason, "max_updates", "max_epochs", "patience", "callback"> {};
template <>
struct type_caster<lockstep::UpdateOutcome>
    : word_caster<lockstep::UpdateOutcome, "applied", "overflow", "non_finite", "batch_failed",
                  "empty"> {};
template <>
struct type_caster<lockstep::Weights> : word_caster<lockstep::Weights, "current", "averaged"> {};

template <>
struct type_caster<lockstep::Bytes> {
  NB_TYPE_CASTER(lockstep::Bytes, const_name("bytes"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*list*/) noexcept {
    if (!isinstance<bytes>(source)) return false;
    const auto given = borrow<bytes>(source);
    const auto* first = static_cast<const std::byte*>(given.data());
    value.assign(first, first + given.size());
    return true;
  }

  static handle from_cpp(const Value& data, rv_policy /*policy*/, cleanup_list* /*list*/) noexcept {
    return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(data.data()), std::ssize(data));
  }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace nanobind::detail
