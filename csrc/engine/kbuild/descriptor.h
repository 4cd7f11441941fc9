/* What every unit says of itself at run time. */
#ifndef KBUILD_DESCRIPTOR_H
#define KBUILD_DESCRIPTOR_H

#include <stdint.h>

/* Each unit exports `const KbuildDescriptor* kbuild_<unit>_descriptor(void)`. */
typedef struct KbuildDescriptor {
  uint32_t struct_size;
  uint32_t abi_version;
  const char* operator_name;
  /* This thread's last error, once; else NULL. The text lasts until the thread's next error. */
  const char* (*take_error)(void);
} KbuildDescriptor;

#endif
