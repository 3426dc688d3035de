// Finds, loads and probes plugins. A loaded plugin stays for the life of the process.
#pragma once

#include <flexdist/plugin.h>

#include <string>
#include <vector>

#include "base/settings.hpp"

namespace fd {

struct Plugin {
  std::string name;
  std::string path;
  fd_plugin entry;  // In this version's layout.
};

struct PluginFile {
  fd_plugin_kind kind;
  std::string name;
  std::string path;
};

// A plugin of this project, which a build may have left out.
struct OwnPlugin {
  fd_plugin_kind kind;
  const char* name;
  const char* needs;
};

std::span<const OwnPlugin> own_plugins();

// "comm" or "compute".
const char* kind_name(fd_plugin_kind kind);

// What lies on FD_PLUGIN_PATH and then beside the library; the first of each name wins.
std::vector<PluginFile> find_plugins(const Settings& settings);
bool has_plugin(fd_plugin_kind kind, const std::string& name, const Settings& settings);

// Loads by name, or by path if there is a slash. Throws FD_ERR_PLUGIN with what to do.
const Plugin& load_plugin(fd_plugin_kind kind, const std::string& name, const Settings& settings);

// Returns the plugin's description of itself, or throws FD_ERR_PLUGIN with why it can't run.
std::string probe_plugin(const Plugin& plugin, const Settings& settings);

}  // namespace fd
