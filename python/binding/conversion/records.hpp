#pragma once

#include <functional>
#include <string>

#include "python/binding/conversion/casters.hpp"

/// Plain structs as Python classes, from one list of their fields.
namespace lockstep::python {

/// `get` takes the struct, and `set` takes it and a value. A result's field needs no `set`.
template <class Get, class Set = std::nullptr_t>
struct Field {
  const char* name;
  Get get;
  Set set{};
};

template <class Owner, class Value>
auto field(const char* name, Value Owner::* member) {
  return Field{name, [member](const Owner& owner) { return owner.*member; },
               [member](Owner& owner, Value value) { owner.*member = std::move(value); }};
}

template <class T, class AField>
using ValueOf = std::invoke_result_t<decltype(AField::get), const T&>;

/// A class whose fields can be read, and show in its `repr`.
template <class T, class... Fields>
nb::class_<T> record(nb::module_& module, const char* name, const char* doc, Fields... fields) {
  nb::class_<T> type(module, name, doc);
  (type.def_prop_ro(fields.name, [get = fields.get](const T& self) { return get(self); }), ...);
  type.def("__repr__", [name, shown = std::vector<const char*>{fields.name...}](nb::handle self) {
    std::string text;
    for (const char* each : shown) {
      text +=
          (text.empty() ? "" : ", ") + std::string(each) + "=" + nb::repr(self.attr(each)).c_str();
    }
    return name + ("(" + text + ")");
  });
  return type;
}

/// The same, and its constructor takes each field, with the default that it has in C++.
template <class T, class... Fields>
void options(nb::module_& module, const char* name, const char* doc, Fields... fields) {
  record<T>(module, name, doc, fields...)
      .def(
          "__init__",
          [fields...](T* self, const ValueOf<T, Fields>&... values) {
            new (self) T{};
            (fields.set(*self, values), ...);
          },
          (nb::arg(fields.name) = fields.get(T{}))...)
      .def("__reduce__", [fields...](const T& self) {
        return nb::make_tuple(nb::type<T>(), nb::make_tuple(fields.get(self)...));
      });
}

}  // namespace lockstep::python
