// How much of the host's memory this process holds, and how much more it may take.
#include <stdio.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"

// Where a version of cgroups keeps its accounts of memory.
struct cgroup_files {
  const char *mount, *controller, *limit, *usage;
  // In memory.stat: the page cache, which counts as usage but is given up on demand.
  const char *active_cache, *inactive_cache;
};

static const struct cgroup_files CGROUP_VERSIONS[] = {
    {"/sys/fs/cgroup/memory", ":memory:", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "},
    {"/sys/fs/cgroup", "::", "memory.max", "memory.current", "active_file ", "inactive_file "},
};

static FILE *open_in(const char *folder, const char *name) {
  char *path = string_format("%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  free(path);
  return file;
}

// The number after `label` at the start of a line of the file, or else `otherwise`.
static uint64_t read_number(const char *folder, const char *name, const char *label,
                            uint64_t otherwise) {
  FILE *file = open_in(folder, name);
  if (!file) return otherwise;
  uint64_t number = otherwise;
  for (char line[128], *end; fgets(line, sizeof line, file);) {
    if (strncmp(line, label, strlen(label)) != 0) continue;
    uint64_t found = strtoull(line + strlen(label), &end, 10);
    if (end != line + strlen(label)) number = found;
  }
  fclose(file);
  return number;
}

// The folder of this process's cgroup, from a line of the form ID:CONTROLLER:PATH.
static char *own_cgroup(const char *root, const struct cgroup_files *files) {
  FILE *file = open_in(root, "proc/self/cgroup");
  const char *path = "";
  char *line = NULL;
  for (size_t capacity = 0; file && !*path && getline(&line, &capacity, file) > 0;) {
    const char *fields = line + strspn(line, "0123456789");
    if (strncmp(fields, files->controller, strlen(files->controller)) == 0)
      path = fields + strlen(files->controller);
  }
  char *folder = string_format("%s%s%.*s", root, files->mount, (int)strcspn(path, "\n"), path);
  free(line);
  if (file) fclose(file);
  return folder;
}

static uint64_t left_in_cgroup(const char *folder, const struct cgroup_files *files) {
  uint64_t limit = read_number(folder, files->limit, "", UINT64_MAX);
  uint64_t usage = read_number(folder, files->usage, "", 0);
  uint64_t cache = read_number(folder, "memory.stat", files->active_cache, 0) +
                   read_number(folder, "memory.stat", files->inactive_cache, 0);
  uint64_t used = usage - MIN(cache, usage);
  return limit - MIN(used, limit);
}

// Slurm and systemd put the limit on an ancestor. A container may see only the end of its own path,
// at the mount itself.
static uint64_t left_in_cgroups(const char *root, const struct cgroup_files *files) {
  char *folder = own_cgroup(root, files),
       *below_mount = folder + strlen(root) + strlen(files->mount);
  uint64_t least = left_in_cgroup(folder, files);
  for (char *slash; (slash = strrchr(below_mount, '/'));) {
    *slash = '\0';
    uint64_t left = left_in_cgroup(folder, files);
    least = MIN(least, left);
  }
  free(folder);
  return least;
}

uint64_t cpu_free_bytes(const char *root) {
  uint64_t unused_kib =
      (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
  uint64_t least = read_number(root, "proc/meminfo", "MemAvailable:", unused_kib) * 1024;
  for (size_t i = 0; i < COUNT_OF(CGROUP_VERSIONS); i++) {
    uint64_t left = left_in_cgroups(root, &CGROUP_VERSIONS[i]);
    least = MIN(least, left);
  }
  return least;
}

uint64_t cpu_resident_bytes(void) {
  return read_number("", "proc/self/status", "VmRSS:", 0) * 1024;
}
