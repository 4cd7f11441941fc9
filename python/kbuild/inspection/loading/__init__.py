"""Will it load there? glibc's dynamic linker, played over an environment's files."""
