/* What the headers of the built-in units share. They need no CUDA header. */
#ifndef KBUILD_FERRUM_TYPES_H
#define KBUILD_FERRUM_TYPES_H

#include <kbuild/descriptor.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A cudaStream_t is a pointer to this. */
struct CUstream_st;

/* The element types that a launch struct can name. */
enum FerrumScalarType {
  FERRUM_TYPE_F16 = 1,
  FERRUM_TYPE_BF16 = 2,
  FERRUM_TYPE_S8 = 3,
  FERRUM_TYPE_U4 = 4,     /* 4 bits, with zero points */
  FERRUM_TYPE_U4B8 = 5,   /* 4 bits, worth q - 8 */
  FERRUM_TYPE_U8B128 = 6, /* 8 bits, worth q - 128 */
  FERRUM_TYPE_FE2M1F = 7,
  FERRUM_TYPE_FE4M3FN = 8
};

/* C99 has no static_assert; an array of negative size stops the compile just as well. */
#define FERRUM_ASSERT_SIZE(type, size) \
  typedef char type##_size_is_##size[sizeof(type) == size ? 1 : -1]
#define FERRUM_ASSERT_OFFSET(type, field, offset) \
  typedef char type##_##field##_is_at_##offset[offsetof(type, field) == offset ? 1 : -1]

#endif
