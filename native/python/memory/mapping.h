/* Mapping files so that huge pages can be used, and finding the pages that a private mapping has copied. */
#ifndef COLLRT_PYTHON_MEMORY_MAPPING_H
#define COLLRT_PYTHON_MEMORY_MAPPING_H

#include "api/collrt.h"

/* For reading and writing. `sharing` is MAP_SHARED or MAP_PRIVATE. Returns MAP_FAILED as mmap does. */
void *map_aligned(int fd, size_t offset, size_t bytes, int sharing);
/* Makes a private mapping show its file again. Returns false if it cannot, and else sets how many bytes were
 * found to have been written. */
bool discard_copies(char *view, size_t bytes, size_t *written);

#endif
