// The records are those of PKWARE's APPNOTE.TXT, section 4.3. All have the zip64 form, so that a
// file of 4 GiB takes no other path than a small one.
#include "formats/npz_writer.hpp"

#include <zlib.h>

#include "formats/inflater.hpp"

namespace fd::trainer {
namespace {

constexpr uint64_t kZip64Version = 45;
constexpr uint64_t kInZip64Field = UINT32_MAX;

// Little-endian numbers, each with its size in bytes.
std::string zip_fields(std::initializer_list<std::pair<uint64_t, int>> fields) {
  std::string bytes;
  for (const auto& [value, size] : fields) {
    for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  }
  return bytes;
}

std::string npy_preamble(const Shape& shape) {
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (const int64_t size : shape) header += cat(size, ", ");
  header += "), }";
  constexpr size_t kBefore = 10;  // The magic string, the version and the header's length.
  header.append(63 - (kBefore + header.size()) % 64, ' ') += '\n';
  return cat("\x93NUMPY", zip_fields({{1, 1}, {0, 1}, {header.size(), 2}}), header);
}

}  // namespace

void NpzWriter::add(const NamedShape& array, std::span<const float> values) {
  const std::string name = array.name + ".npy";
  const std::string preamble = npy_preamble(array.shape);
  const std::string_view elements(reinterpret_cast<const char*>(values.data()),
                                  values.size_bytes());
  const uint64_t size = preamble.size() + elements.size();
  const uint64_t crc =
      crc32_combine(checksum(preamble), checksum(elements), static_cast<z_off_t>(elements.size()));

  constexpr uint64_t kUtf8Name = 1 << 11;
  constexpr uint64_t kFirstDate = 1 << 5 | 1;  // 1980-01-01: equal weights give equal files.
  const std::string common = zip_fields({{kZip64Version, 2},
                                         {kUtf8Name, 2},
                                         {0, 4},  // Stored, at midnight.
                                         {kFirstDate, 2},
                                         {crc, 4},
                                         {kInZip64Field, 4},
                                         {kInZip64Field, 4},
                                         {name.size(), 2}});
  const std::string start = cat("PK\x03\x04", common, zip_fields({{20, 2}}), name,
                                zip_fields({{1, 2}, {16, 2}, {size, 8}, {size, 8}}), preamble);
  directory_ += cat("PK\x01\x02", zip_fields({{kZip64Version, 2}}), common,
                    zip_fields({{28, 2}, {0, 2}, {0, 8}, {kInZip64Field, 4}}), name,
                    zip_fields({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {size_, 8}}));
  file_.write(start);
  file_.write(elements);
  size_ += start.size() + elements.size();
  ++members_;
}

void NpzWriter::commit() {
  const uint64_t end = size_ + directory_.size();
  const uint64_t few = std::min<uint64_t>(members_, UINT16_MAX);
  file_.write(directory_);
  file_.write(cat("PK\x06\x06",
                  zip_fields({{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}),
                  zip_fields({{members_, 8}, {members_, 8}, {directory_.size(), 8}, {size_, 8}})));
  file_.write(cat("PK\x06\x07", zip_fields({{0, 4}, {end, 8}, {1, 4}})));
  file_.write(cat("PK\x05\x06", zip_fields({{0, 4}, {few, 2}, {few, 2}, {directory_.size(), 4}}),
                  zip_fields({{std::min(size_, kInZip64Field), 4}, {0, 2}})));
  file_.commit();
}

}  // namespace fd::trainer
