// The flexdist command on the plugins, with ranks as processes.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "support/process.hpp"

namespace fd::test {
namespace {

Env on_doubles(const char* comm) {
  return {{"FD_PLUGIN_PATH", FD_BUILD_DIR "/tests/gpu/plugins"},
          {"FD_COMPUTE", "cuda_double"},
          {"FD_COMM", comm}};
}

// All of the weights after a short training.
std::vector<float> trained(const Command& model, const char* ranks, const Env& env) {
  const TempDir out;
  Command command{kFlexdist, "train", "-n",           ranks,     "--data",      "random",
                  "--steps", "4",     "--batch-size", "5",       "--optimizer", "sgd",
                  "--lr",    "0.1",   "--out",        out.path()};
  command.insert(command.end(), model.begin(), model.end());
  const Outcome outcome = run(command, {.env = env});
  EXPECT_EQ(outcome.status, 0) << outcome;
  const std::string file = read_file(out / "model.safetensors");
  uint64_t header = 0;
  std::memcpy(&header, file.data(), sizeof header);
  std::vector<float> weights((file.size() - sizeof header - header) / sizeof(float));
  std::memcpy(weights.data(), file.data() + sizeof header + header, weights.size() * sizeof(float));
  return weights;
}

TEST(GpuCommands, TrainingGivesTheCpusWeightsOnNcclAndThroughStaging) {
  const Command images{
      "--preset", "fashion", "--layers",
      "conv2d 3 3 8, relu, maxpool 2, conv2d 3 3 8 stride=2 pad=1, relu, fc 16, relu, fc 10"};
  for (const Command& model : {images, Command{"--preset", "names"}}) {
    const std::vector<float> expected = trained(model, "1", {{"FD_COMPUTE", "cpu"}});
    ASSERT_GT(expected.size(), 1000U);
    for (const char* comm : {"nccl_double", "shm"}) {
      EXPECT_THAT(trained(model, "2", on_doubles(comm)),
                  testing::Pointwise(testing::FloatNear(2e-6F), expected))
          << comm;
    }
  }
}

TEST(GpuCommands, AKilledRankIsNamedAlthoughNcclSaysNothing) {
  const TempDir out;
  const std::string port = std::to_string(free_port());
  const auto options = [&](const char* rank) {
    Env env = on_doubles("nccl_double");
    env.insert(
        {{"RANK", rank}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", port}});
    return RunOptions{.env = env, .timeout_s = 60};
  };
  const Command command{kFlexdist, "train",     "--preset", "names", "--data",  "random",
                        "--steps", "100000000", "--json",   "--out", out.path()};
  Process survivor(command, options("0"));
  const Process victim(command, options("1"));
  ASSERT_TRUE(survivor.wait_for("\"loss\"")) << survivor.err();
  victim.signal(SIGKILL);
  const Outcome outcome = survivor.wait();
  EXPECT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.err, testing::HasSubstr("rank 1"));
}

TEST(GpuCommands, NcclRefusesRanksThatShareAGpu) {
  Env env = on_doubles("nccl_double");
  env["CUDA_VISIBLE_DEVICES"] = "0";
  const Outcome outcome = run({kFlexdist, "check", "-n", "2"}, {.env = env});
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.err, testing::HasSubstr("share one GPU"));
}

TEST(GpuCommands, TheRealPluginsSayWhyTheyCannotRunWithoutADriver) {
  if (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0) {
    GTEST_SKIP() << "this machine has an NVIDIA driver";
  }
  for (const Env& env : {Env{{"FD_COMPUTE", "cuda"}}, Env{{"FD_COMM", "nccl"}}}) {
    const Outcome outcome = run({kFlexdist, "check"}, {.env = env});
    EXPECT_EQ(outcome.status, 1) << outcome;
    EXPECT_THAT(outcome.err, testing::HasSubstr("no NVIDIA driver is installed"));
  }
}

}  // namespace
}  // namespace fd::test
