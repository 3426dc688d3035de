#include "runtime/launcher.hpp"

#include <flexdist/launch.h>
#include <sys/socket.h>
#include <unistd.h>

#include <climits>

#include "base/abi.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"

namespace fd {
namespace {

struct Placement {
  const char* launcher = "none";
  int rank = 0;
  int size = 1;
};

std::string variables_text(std::initializer_list<const char*> names) {
  std::string text;
  for (const char* name : names) text += environment(name).value_or("") + "/";
  return text;
}

void check_rank_variable(const char* rank_name, int rank, const char* size_name, int size) {
  if (rank < size) return;
  fail(FD_ERR_CONFIG, rank_name, "=", rank, " is out of range for ", size_name, "=", size,
       ": ranks go from 0 to ", size - 1);
}

std::optional<ClusterJob> job_from_variables(ClusterJob::Kind kind, const char* launcher,
                                             const char* rank_name, const char* size_name) {
  const auto rank = integer_variable(rank_name, 0, INT_MAX);
  const auto size = integer_variable(size_name, 1, kMaxRanks);
  if (!rank || !size) return std::nullopt;
  check_rank_variable(rank_name, *rank, size_name, *size);
  return ClusterJob{kind, launcher, *rank, *size};
}

std::optional<ClusterJob> open_mpi_job() {
  auto job = job_from_variables(ClusterJob::kOpenMpi, "mpirun", "OMPI_COMM_WORLD_RANK",
                                "OMPI_COMM_WORLD_SIZE");
  if (!job) return job;
  job->one_host = integer_variable("OMPI_COMM_WORLD_LOCAL_SIZE", 1, kMaxRanks) == job->size;
  job->id = variables_text({"PMIX_NAMESPACE", "PMIX_SERVER_URI2", "OMPI_MCA_orte_hnp_uri"});
  return job;
}

// Hydra has no variable for the job, but one proxy starts a host's ranks and holds their sockets.
pid_t hydra_proxy() {
  ucred peer{};
  socklen_t size = sizeof peer;
  const int socket = integer_variable("PMI_FD", 0, INT_MAX).value_or(-1);
  const bool known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid > 0;
  return known ? peer.pid : getppid();
}

std::optional<ClusterJob> pmi_job() {
  auto job = job_from_variables(ClusterJob::kPmi, "mpiexec", "PMI_RANK", "PMI_SIZE");
  if (!job) return job;
  job->one_host = integer_variable("MPI_LOCALNRANKS", 1, kMaxRanks) == job->size;
  static const pid_t proxy = hydra_proxy();  // MPI_Finalize closes the socket.
  job->id = cat("hydra/", proxy);
  return job;
}

std::optional<ClusterJob> slurm_job() {
  // Slurm gives the highest numbers to steps that srun did not start, such as salloc's shell.
  constexpr int64_t kLastOrdinaryStep = 0xfffffff0;
  const auto step = parse_integer(environment("SLURM_STEP_ID").value_or(""));
  if (!step || *step < 0 || *step > kLastOrdinaryStep) return std::nullopt;
  auto job = job_from_variables(ClusterJob::kSlurm, "srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  if (!job) return job;
  job->one_host = integer_variable("SLURM_STEP_NUM_NODES", 1, INT_MAX) == 1;
  job->id = variables_text({"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"});
  return job;
}

const char* setter_of_rank() {
  if (environment("FLEXDIST_RUN_ID")) return "flexdist run";
  return environment("TORCHELASTIC_RUN_ID") ? "torchrun" : "RANK";
}

// RANK and WORLD_SIZE come first, since whoever sets them runs inside any other launcher.
Placement read_placement() {
  const auto rank = integer_variable("RANK", 0, INT_MAX);
  const auto size = integer_variable("WORLD_SIZE", 1, kMaxRanks);
  if (rank && size) {
    check_rank_variable("RANK", *rank, "WORLD_SIZE", *size);
    return {setter_of_rank(), *rank, *size};
  }
  const auto job = detect_cluster_job();
  if (rank) {
    if (!job) fail(FD_ERR_CONFIG, "RANK is set but WORLD_SIZE is not; set both or neither");
    check_rank_variable("RANK", *rank, "the launcher's size", job->size);
    return {"RANK", *rank, job->size};
  }
  if (size && *size != (job ? job->size : 1)) {
    fail(FD_ERR_CONFIG, "WORLD_SIZE=", *size, " but RANK is not set",
         job ? cat(", and ", job->launcher, " started ", job->size, " ranks") : "",
         "; set both or neither");
  }
  return job ? Placement{job->launcher, job->rank, job->size} : Placement{};
}

}  // namespace

std::optional<int> integer_variable(const char* name, int least, int most) {
  const auto text = environment(name);
  if (!text) return std::nullopt;
  const auto value = parse_integer(*text);
  if (!value || *value < least || *value > most) {
    fail(FD_ERR_CONFIG, name, "='", *text, "' is not a whole number from ", least,
         most == INT_MAX ? " up" : cat(" to ", most));
  }
  return static_cast<int>(*value);
}

std::optional<ClusterJob> detect_cluster_job() {
  // In an allocation, mpirun and mpiexec start their daemons with srun, and the ranks inherit those
  // daemons' Slurm variables. srun itself may set PMI's, but never Hydra's MPI_LOCALNRANKS.
  if (auto job = open_mpi_job()) return job;
  if (!environment("MPI_LOCALNRANKS")) {
    if (auto job = slurm_job()) return job;
  }
  return pmi_job();
}

Launch detect_launch() {
  const Placement placement = read_placement();
  Launch launch{placement.launcher, placement.rank, placement.size};
  const auto tasks = parse_integer(environment("SLURM_NTASKS").value_or(""));
  if (launch.launcher == "none" && tasks > 1) {
    log(FD_LOG_WARN, "SLURM_NTASKS is ", *tasks,
        ", but srun did not start this program, so it is a world of one; put srun before it");
  }
  return launch;
}

std::string first_slurm_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == '[') {
      host += list.substr(1, list.find_first_of("-,]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
    } else {
      host += list.front();
      list.remove_prefix(1);
    }
  }
  return host;
}

}  // namespace fd

fd_status fd_get_launch(fd_launch* launch) {
  return fd::guard(__func__, [&] {
    const fd::Placement placement = fd::read_placement();
    fd::write_struct(fd_launch{0, placement.launcher, placement.rank, placement.size}, launch,
                     "launch");
  });
}
