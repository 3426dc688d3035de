// Checkpoints that have come to harm on the disk.
#include <sys/stat.h>

#include "checkpoint/run.hpp"

namespace fd::test {
namespace {

constexpr int64_t kLongRow = 600'000;  // A shard of three blocks.
const std::string kSecondShard = "shard-00001-of-00002.safetensors";

void edit_file(const std::string& path, const std::function<void(std::string&)>& change) {
  std::string bytes = read_file(path);
  change(bytes);
  write_file(path, bytes);
}

void flip_bit(const std::string& path, double where) {
  edit_file(path, [&](std::string& bytes) { bytes[where * (bytes.size() - 1)] ^= 1; });
}

TEST(Damage, IsNamedAndTheCheckpointBeforeIsUsed) {
  using Harm = std::function<void(const std::string&)>;
  const std::vector<std::pair<std::string, Harm>> harms = {
      {kSecondShard, [](auto& path) { flip_bit(path, 0); }},
      {kSecondShard, [](auto& path) { flip_bit(path, 0.5); }},
      {kSecondShard, [](auto& path) { flip_bit(path, 1); }},
      {"shard-00000-of-00002.safetensors", [](auto& path) { flip_bit(path, 1); }},
      {kSecondShard, [](auto& path) { std::filesystem::resize_file(path, 1 << 20); }},
      {kSecondShard, [](auto& path) { write_file(path, read_file(path) + "x"); }},
      {kSecondShard, [](auto& path) { std::filesystem::remove(path); }},
      {kSecondShard,
       [](auto& path) { checked(remove(path.c_str()) | mkfifo(path.c_str(), 0600), path); }},
      {"manifest.json", [](auto& path) { write_file(path, ""); }},
      {"manifest.json", [](auto& path) { std::filesystem::resize_file(path, int64_t{1} << 32); }},
      {"manifest.json", [](auto& path) { std::filesystem::remove(path); }}};
  const TempDir folder;
  save_rows(folder.path(), {10}, kLongRow);
  for (const auto& [file, harm] : harms) {
    save_rows(folder.path(), {20}, kLongRow);
    harm(folder / "step-20/" + file);
    const CapturedLog log;
    run_ranks(3, [&, &name = file](fd_group* group) {
      const auto found = newest(open_run(group, folder.path()));
      EXPECT_EQ(info_of(found).step, 10);
      EXPECT_THAT(info_of(found).passed_over, HasSubstr("step-20/" + name));
    });
    EXPECT_THAT(log.text,
                testing::MatchesRegex("[^\n]*step-20 is damaged[^\n]*using step-10[^\n]*\n"));
    std::filesystem::remove_all(folder / "step-20");
  }
}

TEST(Damage, ToAnyByteOfTheManifestIsNoticed) {
  const TempDir folder;
  save_rows(folder.path(), {10});
  const auto run = open_run(nullptr, folder.path());
  const std::string path = folder / "step-10/manifest.json";
  const std::string whole = read_file(path);
  const int file = checked(open(path.c_str(), O_WRONLY | O_CLOEXEC), path);
  for (int64_t at = 0; at < std::ssize(whole); ++at) {
    const char wrong = static_cast<char>(whole[at] ^ 1);
    ASSERT_EQ(pwrite(file, &wrong, 1, at), 1);
    fd_checkpoint* found = nullptr;
    EXPECT_REFUSED(fd_checkpointer_find(run.get(), FD_CHECKPOINT_NEWEST, &found), FD_ERR_DAMAGED,
                   "there is no whole one");
    ASSERT_EQ(pwrite(file, &whole[at], 1, at), 1);
  }
  close(file);
  EXPECT_NE(newest(run), nullptr);
}

TEST(Damage, IsKeptAsideWhenTheRunPassesItAgain) {
  const TempDir folder;
  const CapturedLog log;
  save_rows(folder.path(), {10, 20});
  flip_bit(folder / "step-20/" + kSecondShard, 1);
  save_rows(folder.path(), {20});
  expect_rows_resume_from(folder.path(), 20);
  EXPECT_THAT(entries(folder / "previous-1"), ElementsAre("step-20"));
}

TEST(Damage, AfterTheCheckIsStillNeverLoadedSilently) {
  const TempDir folder;
  save_rows(folder.path(), {10});
  run_ranks(2, [&](fd_group* group) {
    Rows rows(group, 100, 3);
    const auto run = open_run(group, folder.path());
    const auto found = newest(run);
    const auto load = [&] {
      return fd_checkpointer_load(run.get(), found.get(), rows.items.get(), 0, nullptr);
    };
    const std::string shard = folder / "step-10/" + kSecondShard;
    if (rows.rank == 1) std::filesystem::rename(shard, folder / "away");
    EXPECT_REFUSED(load(), FD_ERR_DAMAGED, kSecondShard + " is missing");
    EXPECT_TRUE(rows.holds(3));
    if (rows.rank == 1) {
      std::filesystem::rename(folder / "away", shard);
      flip_bit(shard, 1);
    }
    EXPECT_REFUSED(load(), FD_ERR_SYSTEM, "fails its checksum");
  });
}

TEST(Damage, ANewerFormatIsRefusedAndNotPassedOver) {
  const TempDir folder;
  save_rows(folder.path(), {10, 20});
  write_file(folder / "step-20/manifest.json", R"({"format":"flexdist-checkpoint","version":2})");
  run_ranks(2, [&](fd_group* group) {
    fd_checkpoint* found = nullptr;
    EXPECT_REFUSED(
        fd_checkpointer_find(open_run(group, folder.path()).get(), FD_CHECKPOINT_NEWEST, &found),
        FD_ERR_UNSUPPORTED, "step-20/manifest.json: it has format 2");
  });
}

}  // namespace
}  // namespace fd::test
