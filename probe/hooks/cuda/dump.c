// Under --rescue-weights the driver halts the GPU at a fault and writes a core dump. It then lets the
// GPU run on: the marks move, and calls succeed with bad data until the error arrives, a step or so later.
// So a finished dump counts as the fault, and the marks are read from it, where they stand as they did.
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "hooks/cuda/launches.h"

#define CALM_NANOSECONDS 20000000  // far less than any dump takes to write

static int open_named(const char* ending) {
  char path[4096];
  snprintf(path, sizeof path, "%s/dumps/%d%s", vs_settings.folder, getpid(), ending);
  return open(path, O_RDONLY | O_CLOEXEC);
}

// The runner renames it, to keep it from a second fault (src/runner/rescue.ts). That may come between two tries.
static int open_dump(void) {
  int written = open_named(""), kept = open_named(".first");
  if (kept >= 0 && written >= 0) close(written);
  return kept >= 0 ? kept : written;
}

static bool read_section(int file, const Elf64_Ehdr* header, uint64_t index, Elf64_Shdr* section) {
  return pread(file, section, sizeof *section, (off_t)(header->e_shoff + index * header->e_shentsize)) ==
         sizeof *section;
}

// 0 until the dump is whole: its table of sections comes last.
static uint64_t count_sections(int file, Elf64_Ehdr* header) {
  Elf64_Shdr section;
  if (pread(file, header, sizeof *header, 0) != sizeof *header || !header->e_shoff ||
      !read_section(file, header, 0, &section))
    return 0;
  uint64_t count = header->e_shnum ? header->e_shnum : section.sh_size;
  return count && read_section(file, header, count - 1, &section) ? count : 0;
}

int vs_dumped_fault(void) {
  enum { LAUNCH_FAILED = 719 };  // what the driver itself reports in the end
  static uint64_t next_look;
  static bool dumped;
  if (!vs_settings.dumps) return CU_OK;
  uint64_t now = vs_now();
  if (!VS_LOAD(dumped) && now >= VS_PEEK(next_look)) {
    Elf64_Ehdr header;
    int saved = errno, file = open_dump();
    if (file < 0) VS_POKE(next_look, now + CALM_NANOSECONDS);
    if (file >= 0 && count_sections(file, &header)) VS_STORE(dumped, true);
    if (file >= 0) close(file);
    errno = saved;
  }
  return VS_LOAD(dumped) ? LAUNCH_FAILED : CU_OK;
}

void vs_take_marks_from_dump(void) {
  enum { GLOBAL_MEMORY = 2 };
  const ssize_t bytes = VS_MARKS * sizeof(uint32_t);
  int file = vs_settings.dumps ? open_dump() : -1;
  if (file < 0) return;
  Elf64_Ehdr header;
  Elf64_Shdr section;
  for (uint64_t index = count_sections(file, &header); index-- > 0 && read_section(file, &header, index, &section);) {
    struct vs_context* context;
    for (size_t at = 0; section.sh_type == SHT_LOUSER + GLOBAL_MEMORY && (context = vs_context_at(at)); at++) {
      uint64_t offset = context->marks_on_device - section.sh_addr;
      if (!context->marks_on_device || offset > section.sh_size || section.sh_size - offset < (uint64_t)bytes) continue;
      uint32_t* marks = vs_zeroed_pages((size_t)bytes);
      if (marks && pread(file, marks, (size_t)bytes, (off_t)(section.sh_offset + offset)) == bytes)
        VS_STORE(context->marks, marks);
    }
  }
  close(file);
}
