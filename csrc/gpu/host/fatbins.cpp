#include "host/fatbins.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "base/finding.h"
#include "base/settings.h"

namespace kbuild::gpu {
namespace {

constexpr char kFatbinMagic[] = "\x50\xED\x55\xBA", kWrapperMagic[] = "\xB1\x43\x62\x46";

struct FatbinHeader {
  u32 magic;
  u16 version, size;
  u64 size_of_entries;
};

struct FatbinWrapper {
  u32 magic, version;
  const void* fatbin;
};

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = {})
      : descriptor(memfd_create("fatbin", MFD_CLOEXEC)) {
    require(descriptor >= 0 &&
                pwrite(descriptor, bytes.data(), bytes.size(), 0) == ssize_t(bytes.size()),
            kOutOfMemory);
  }
  ~MemoryFile() { close(descriptor); }

  std::string read() const {
    std::string bytes(lseek(descriptor, 0, SEEK_END), '\0');
    require(pread(descriptor, bytes.data(), bytes.size(), 0) == ssize_t(bytes.size()),
            kOutOfMemory);
    return bytes;
  }

  const int descriptor;
};

std::string run_unpacker(std::string_view fatbin) {
  const MemoryFile input(fatbin), output;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor, STDOUT_FILENO);
  const std::string capability = text({settings().capability}),
                    path = "PYTHONPATH=" + settings().python_path;
  const char* arguments[] = {settings().python.c_str(), "-SPm", "kbuild.checker.unpack",
                             capability.c_str(), nullptr};
  const std::string libraries = "LD_LIBRARY_PATH=" + settings().library_path;
  const char* environment[] = {path.c_str(), libraries.c_str(), nullptr};
  pid_t child;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr,
                                const_cast<char**>(arguments), const_cast<char**>(environment));
  posix_spawn_file_actions_destroy(&actions);
  // The answer, not the status, says how it went: the program may reap its children itself.
  while (!error && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return output.read();
}

// "refused REASON", or a line "KERNEL REGISTERS" for each kernel, an empty line, the PTX and a NUL.
Unpacked parse_answer(std::string_view answer) {
  constexpr std::string_view kRefused = "refused ";
  if (starts_with(answer, kRefused))
    throw Fault{{Kind::kUnsupported, std::string(answer.substr(kRefused.size()))},
                kNoImageForDevice};
  if (answer.empty() || answer.back()) {
    throw Fault{
        {Kind::kUnsupported, text({"the GPU code could not be unpacked by ", settings().python})},
        kInvalidImage};
  }
  Unpacked unpacked;
  for (size_t end; (end = answer.find('\n')) != 0 && end != answer.npos;
       answer.remove_prefix(end + 1)) {
    const size_t space = answer.find(' ');
    unpacked.registers[std::string(answer.substr(0, space))] = std::atoi(answer.data() + space + 1);
  }
  unpacked.ptx = answer.data() + 1;
  return unpacked;
}

}  // namespace

const void* fatbin_in(const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (!std::strncmp(bytes, kWrapperMagic, 4))
    return static_cast<const FatbinWrapper*>(image)->fatbin;
  return std::strncmp(bytes, kFatbinMagic, 4) ? nullptr : image;
}

bool is_linked(const void* image) {
  constexpr u32 kOfDeviceLinker = 2;
  return !std::strncmp(static_cast<const char*>(image), kWrapperMagic, 4) &&
         static_cast<const FatbinWrapper*>(image)->version == kOfDeviceLinker;
}

bool is_cut_short(const std::string& file) {
  if (!starts_with(file, kFatbinMagic)) return starts_with(file, kWrapperMagic);
  FatbinHeader header{};
  return file.copy(reinterpret_cast<char*>(&header), sizeof header) < sizeof header ||
         header.size > file.size() || header.size_of_entries > file.size() - header.size;
}

const Unpacked& unpack_fatbin(const void* fatbin) {
  // By content, since tests load the same library again and again.
  static auto* const known = new std::map<std::pair<u64, std::string>, Unpacked>;
  FatbinHeader header;
  std::memcpy(&header, fatbin, sizeof header);
  std::pair key(settings().capability, std::string(static_cast<const char*>(fatbin),
                                                   header.size + header.size_of_entries));
  if (const auto found = known->find(key); found != known->end()) return found->second;
  Unpacked unpacked = parse_answer(run_unpacker(key.second));
  return (*known)[std::move(key)] = std::move(unpacked);
}

}  // namespace kbuild::gpu
