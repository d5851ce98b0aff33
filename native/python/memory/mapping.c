#include "python/memory/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Of an entry in /proc/self/pagemap; see the kernel's admin-guide/mm/pagemap.rst. */
#define PRESENT_OR_SWAPPED ((uint64_t)3 << 62)
#define FILE_PAGE ((uint64_t)1 << 61)
#define ENTRIES_PER_READ 1024

void *map_aligned(int fd, size_t offset, size_t bytes, int sharing) {
    size_t pages = cr_round_up(bytes, (size_t)getpagesize());
    char *room = mmap(NULL, pages + CR_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return MAP_FAILED;
    size_t before = cr_round_up((uintptr_t)room, CR_HUGE_PAGE) - (uintptr_t)room;
    if (before)
        munmap(room, before);
    munmap(room + before + pages, CR_HUGE_PAGE - before);
    void *data = mmap(room + before, pages, PROT_READ | PROT_WRITE, sharing | MAP_FIXED, fd, (off_t)offset);
    if (data == MAP_FAILED)
        munmap(room + before, pages);
    return data;
}

typedef struct {
    size_t count, first, end;
} copied_pages;

static bool find_copies(const char *view, size_t pages, copied_pages *found) {
    int fd = cr_open_file("/proc/self/pagemap", O_RDONLY);
    uint64_t entries[ENTRIES_PER_READ];
    size_t start = (uintptr_t)view / cr_page_bytes(), done = 0;
    while (fd >= 0 && done < pages) {
        size_t count = cr_min(pages - done, ENTRIES_PER_READ), bytes = count * sizeof *entries;
        if (pread(fd, entries, bytes, (off_t)((start + done) * sizeof *entries)) != (ssize_t)bytes)
            break;
        for (size_t index = 0; index < count; index++, done++) {
            if ((entries[index] & PRESENT_OR_SWAPPED) && !(entries[index] & FILE_PAGE)) {
                found->first = found->count++ ? found->first : done;
                found->end = done + 1;
            }
        }
    }
    if (fd >= 0)
        close(fd);
    return done == pages;
}

/* Dropping every page would be simpler, but the next reader would then fault them all in again. */
bool discard_copies(char *view, size_t bytes, size_t *written) {
    size_t page = cr_page_bytes();
    copied_pages found = {0};
    if (!find_copies(view, bytes / page, &found))
        found = (copied_pages){0, 0, bytes / page};
    *written = found.count * page;
    char *start = view + found.first * page;
    size_t length = (found.end - found.first) * page;
    /* mlockall copies every page, and then forbids dropping them. */
    return !length || !madvise(start, length, MADV_DONTNEED) ||
           (!munlock(view, bytes) && !madvise(start, length, MADV_DONTNEED));
}
