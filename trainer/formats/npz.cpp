// An .npz file is a zip archive of .npy files, stored or deflated. Offsets into the zip's records
// are those of PKWARE's APPNOTE.TXT, section 4.3.
#include "formats/formats.hpp"
#include "formats/inflater.hpp"

namespace fd::trainer {
namespace {

constexpr uint64_t kZipStored = 0;
constexpr uint64_t kZipDeflated = 8;

struct ZipMember {
  uint64_t flags, method, crc, packed_size, size, offset;
};

struct ZipDirectory {
  uint64_t members, offset;
};

Bytes zip_record(const Bytes& file, uint64_t offset, std::string_view signature, uint64_t size) {
  Bytes record = file.slice(offset, size);
  if (!record.view.starts_with(signature)) {
    refuse("it is damaged: no zip record starts at offset ", offset);
  }
  return record;
}

ZipDirectory find_zip_directory(const Bytes& file) {
  const size_t end = file.view.rfind("PK\x05\x06");
  constexpr size_t kEndSize = 22;
  if (end == std::string_view::npos || file.view.size() - end < kEndSize) {
    refuse("it is cut short, or is not an .npz file: it lacks a zip archive's last record");
  }
  constexpr size_t kLocatorSize = 20;
  if (end >= kLocatorSize && file.view.substr(end - kLocatorSize).starts_with("PK\x06\x07")) {
    const uint64_t offset = little_endian(file, end - kLocatorSize + 8, 8);
    const Bytes record = zip_record(file, offset, "PK\x06\x06", 56);
    return {little_endian(record, 32, 8), little_endian(record, 48, 8)};
  }
  return {little_endian(file, end + 10, 2), little_endian(file, end + 16, 4)};
}

// A number that 32 bits can't hold is in the zip64 extra field instead.
void widen_zip_member(ZipMember& member, const Bytes& extras) {
  for (uint64_t at = 0; at + 4 <= extras.view.size(); at += 4 + little_endian(extras, at + 2, 2)) {
    if (little_endian(extras, at, 2) != 1) continue;
    uint64_t field = at + 4;
    for (uint64_t* number : {&member.size, &member.packed_size, &member.offset}) {
      if (*number != UINT32_MAX) continue;
      *number = little_endian(extras, field, 8);
      field += 8;
    }
  }
}

Bytes extract_zip_member(const Bytes& file, const ZipMember& member) {
  if ((member.flags & 1) != 0) refuse("it is encrypted");
  const Bytes header = zip_record(file, member.offset, "PK\x03\x04", 30);
  const uint64_t start =
      member.offset + 30 + little_endian(header, 26, 2) + little_endian(header, 28, 2);
  Bytes contents = file.slice(start, member.packed_size);
  if (member.method == kZipDeflated) {
    Inflater inflater(contents.view, Inflater::Framing::kRaw);
    contents = inflater.take(member.size);
    inflater.finish();
  } else if (member.method != kZipStored) {
    refuse("it is compressed by zip method ", member.method,
           "; save it with numpy.savez or numpy.savez_compressed");
  }
  if (checksum(contents.view) != member.crc) refuse("it is damaged: its checksum is wrong");
  return contents;
}

}  // namespace

Archive parse_npz(const Bytes& file) {
  Archive archive;
  auto [members, at] = find_zip_directory(file);
  for (; members > 0; --members) {
    const Bytes record = zip_record(file, at, "PK\x01\x02", 46);
    const auto field = [&](int offset, int size) { return little_endian(record, offset, size); };
    ZipMember member{.flags = field(8, 2),
                     .method = field(10, 2),
                     .crc = field(16, 4),
                     .packed_size = field(20, 4),
                     .size = field(24, 4),
                     .offset = field(42, 4)};
    std::string_view name = file.slice(at + 46, field(28, 2)).view;
    const Bytes extras = file.slice(at + 46 + name.size(), field(30, 2));
    widen_zip_member(member, extras);
    at += 46 + name.size() + extras.view.size() + field(32, 2);

    if (name.ends_with("/data.pkl")) {
      refuse("it is a pickle from torch.save; save the tensors with safetensors or numpy.savez");
    }
    if (name.ends_with(".npy")) name.remove_suffix(4);
    archive.entries[std::string(name)] = [file, member] {
      return parse_npy(extract_zip_member(file, member));
    };
  }
  return archive;
}

}  // namespace fd::trainer
