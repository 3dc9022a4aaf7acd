#include "tests/support/text_files.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <stdexcept>

namespace lockstep::test {

std::string packed(std::string_view plain, const std::string& format) {
  std::string bytes(2 * plain.size() + 1024, '\0');
  std::size_t size = 0;
  const std::unique_ptr<archive, int (*)(archive*)> out(archive_write_new(), archive_write_free);
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  archive_entry_set_filetype(entry.get(), AE_IFREG);
  archive_write_set_format_raw(out.get());
  archive_write_add_filter_by_name(out.get(), format.c_str());
  archive_write_set_filter_option(out.get(), nullptr, "compression-level", "1");
  if (format == "gzip") archive_write_set_filter_option(out.get(), "gzip", "timestamp", nullptr);
  archive_write_open_memory(out.get(), bytes.data(), bytes.size(), &size);
  archive_write_header(out.get(), entry.get());
  archive_write_data(out.get(), plain.data(), plain.size());
  if (archive_write_close(out.get()) != ARCHIVE_OK) throw std::runtime_error("cannot pack");
  bytes.resize(size);
  return bytes;
}

text::Chunks in_steps(std::string_view bytes, std::size_t step) {
  return [bytes, step]() mutable {
    const std::string_view chunk = bytes.substr(0, step);
    bytes.remove_prefix(chunk.size());
    return std::string(chunk);
  };
}

}  // namespace lockstep::test
