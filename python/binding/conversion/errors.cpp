// The engine's exceptions become those of lockstep/_errors.py.

#include <cstring>

#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

nb::object error_class(const char* name) {
  return nb::module_::import_("lockstep._errors").attr(name);
}

template <class... Fields>
void set_error(const char* name, const Error& error, Fields... fields) {
  const nb::object type = error_class(name);
  // A message may quote a path that is not UTF-8.
  const nb::bytes message(error.what(), std::strlen(error.what()));
  const nb::object raised = type(message.attr("decode")("utf-8", "backslashreplace"), fields...);
  PyErr_SetObject(type.ptr(), raised.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ReplicaLost& error) {
    set_error("ReplicaLost", error, error.rank());
  } catch (const BatchOutOfMemory& error) {
    set_error("BatchOutOfMemory", error, error.rank(), error.batch());
  } catch (const ReplicaError& error) {
    set_error("ReplicaError", error, error.rank());
  } catch (const DamagedCheckpoint& error) {
    set_error("DamagedCheckpoint", error);
  } catch (const UsageError& error) {
    set_error("UsageError", error);
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

}  // namespace

void bind_errors() { nb::register_exception_translator(translate); }

nb::object rethrowing_losses(const std::function<nb::object()>& function) {
  try {
    return function();
  } catch (const nb::python_error& error) {
    if (!error.matches(error_class("ReplicaLost"))) throw;
    throw ReplicaLost(nb::cast<int>(error.value().attr("rank")), nb::str(error.value()).c_str());
  }
}

}  // namespace lockstep::python
