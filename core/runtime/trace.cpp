#include "runtime/trace.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstring>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace fd {
namespace {

// The length of the well-formed UTF-8 sequence that starts the text, or 0.
size_t utf8_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0; };
  const int lead = byte(0);
  const size_t length = lead >= 0xf5   ? 0
                        : lead >= 0xf0 ? 4
                        : lead >= 0xe0 ? 3
                        : lead >= 0xc2 ? 2
                                       : 0;
  const int least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const int most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < length; ++i) {
    if (byte(i) < (i == 1 ? least : 0x80) || byte(i) > (i == 1 ? most : 0xbf)) return 0;
  }
  return length;
}

// A label may be any bytes, and may have been cut inside a character.
std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const auto first = static_cast<uint8_t>(text[0]);
    const size_t length = first < 0x80 ? 1 : utf8_length(text);
    if (length == 0 || first < 0x20 || first == '"' || first == '\\') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", length == 0 ? 0xfffd : first);
      quoted += escape;
    } else {
      quoted += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return quoted + '"';
}

std::string microseconds_text(int64_t nanoseconds) {
  char text[32];
  const int64_t positive = std::max<int64_t>(nanoseconds, 0);
  std::snprintf(text, sizeof text, "%lld.%03d", static_cast<long long>(positive / 1000),
                static_cast<int>(positive % 1000));
  return text;
}

std::string metadata_event(const char* kind, int rank, int track, const std::string& name) {
  return cat(R"({"ph":"M","name":")", kind, R"(","pid":)", rank + 1, R"(,"tid":)", track,
             R"(,"args":{"name":)", json_string(name), "}}");
}

}  // namespace

Trace::Trace(const std::string& path, int rank) : rank_(rank) {
  // Groups that are alive at the same time each get a file.
  for (int attempt = 0; rank == 0 && !file_; ++attempt) {
    path_ = attempt == 0 ? path : cat(path, ".", attempt);
    Descriptor file(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (!file) fail_errno("FD_TRACE: can't write " + path_);
    if (flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) file_ = std::move(file);
  }
  if (rank != 0) return;
  if (path_ != path) log(FD_LOG_WARN, path, " is in use, so this group's trace goes to ", path_);
  if (ftruncate(file_.get(), 0) != 0 && errno != EINVAL)
    fail_errno("FD_TRACE: can't empty " + path_);
  write(cat("[", metadata_event("process_name", 0, 0, "rank 0 on " + host_name())));
  introduced_ = true;
}

Span::Track Trace::this_thread() {
  thread_local const auto id = static_cast<uint64_t>(gettid());
  return {Span::Track::kThread, 0, id};
}

double Trace::wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Trace::set_origin(double wall_origin) {
  const std::lock_guard lock(mutex_);
  origin_ = now() - (wall_time() - wall_origin);
}

void Trace::name_group(uint64_t group, const std::string& name) {
  const std::lock_guard lock(mutex_);
  groups_[group] = name.empty() ? "" : cat(" (", name, ")");
}

void Trace::record(const Span& span) {
  const std::lock_guard lock(mutex_);
  spans_.push_back(span);
}

// Numbers are unique across ranks, as those of a system's threads are.
int Trace::track_number(const Span::Track& track, std::string& text) {
  constexpr int kTracksPerRank = 30000;
  const std::lock_guard lock(mutex_);
  const int next = (rank_ + 1) * kTracksPerRank + static_cast<int>(tracks_.size()) + 1;
  const auto [entry, fresh] = tracks_.emplace(track, next);
  if (!fresh) return entry->second;
  const std::string names[] = {"thread", track.owner == 0 ? "default stream" : "stream",
                               "collectives", cat("sends to rank ", track.peer),
                               cat("receives from rank ", track.peer)};
  const std::string group = track.kind >= Span::Track::kCollectives ? groups_[track.owner] : "";
  text += cat(",\n", metadata_event("thread_name", rank_, next, names[track.kind] + group));
  return next;
}

std::string Trace::take_text() {
  std::string text;
  std::vector<Span> spans;
  double origin = 0;
  {
    const std::lock_guard lock(mutex_);
    spans.swap(spans_);
    origin = origin_;
    if (!std::exchange(introduced_, true)) {
      text = cat(",\n", metadata_event("process_name", rank_, 0,
                                       cat("rank ", rank_, " on ", host_name())));
    }
  }
  for (const Span& span : spans) {
    const int track = track_number(span.track, text);
    const int64_t start = std::llround((span.start - origin) * 1e9);
    const int64_t end = std::llround((span.end - origin) * 1e9);
    const std::string name = cat(span.name, span.label[0] != '\0' ? " " : "", span.label.data());
    text += cat(",\n", R"({"ph":"X","cat":")", span.category, R"(","name":)", json_string(name),
                R"(,"pid":)", rank_ + 1, R"(,"tid":)", track, R"(,"ts":)", microseconds_text(start),
                R"(,"dur":)", microseconds_text(end - start));
    if (span.call.kind != kNoCall) {
      text += cat(R"(,"args":{"call":")", describe(span.call), '"',
                  span.failed ? R"(,"failed":true)" : "", "}");
    }
    text += '}';
  }
  return text;
}

void Trace::write(std::string_view text) {
  while (file_ && !text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.get(), text.data(), text.size()));
    if (written < 0) {
      log(FD_LOG_WARN, "the trace ends here: can't write ", path_, ": ", std::strerror(errno));
      file_ = Descriptor();
      return;
    }
    text.remove_prefix(written);
  }
}

void Trace::finish() {
  write("]\n");
  file_ = Descriptor();
}

}  // namespace fd
