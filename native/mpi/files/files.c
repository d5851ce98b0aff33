/* Opening, closing and resizing files, and what can be asked of them (MPI 4.1, sections 14.2 and 14.6). */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mpi/files/file.h"

#define ACCESS_MODES (MPI_MODE_RDONLY | MPI_MODE_WRONLY | MPI_MODE_RDWR)
#define ALL_MODES                                                                                            \
    (ACCESS_MODES | MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE | MPI_MODE_UNIQUE_OPEN |      \
     MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL)

static void destroy_file(void *object) {
    file *self = object;
    if (self->descriptor >= 0)
        close(self->descriptor);
    if (self->comm && self->comm->rank == 0 && self->shared_position &&
        self->shared_position != &self->unshared)
        cr_heap_free(cr_process_heap(), (void *)self->shared_position);
    release(self->comm);
    release_view(&self->view);
    release_info(self->hints);
    pthread_mutex_destroy(&self->range_lock);
    free(self->path);
}

static bool check_mode(int mode) {
    const char *flaw =
        mode & ~ALL_MODES                              ? "has bits that are no file modes"
        : __builtin_popcount(mode & ACCESS_MODES) != 1 ? "needs just one of MPI_MODE_RDONLY, WRONLY and RDWR"
        : mode & MPI_MODE_RDONLY && mode & (MPI_MODE_CREATE | MPI_MODE_EXCL)
            ? "has MPI_MODE_CREATE or EXCL with RDONLY"
        : mode & MPI_MODE_RDWR && mode & MPI_MODE_SEQUENTIAL ? "has MPI_MODE_SEQUENTIAL with RDWR"
                                                             : NULL;
    return !flaw || fail(MPI_ERR_AMODE, "the mode %d %s", mode, flaw);
}

/* MPICH lets a name start with its file system. NULL for a name that is not valid. */
static const char *without_prefix(const char *name) {
    static const char *const prefixes[] = {"ufs:", "nfs:", "xfs:", "gpfs:", "lustre:", "panfs:"};
    if (!name || !*name) {
        fail(MPI_ERR_BAD_FILE, "the file name is empty");
        return NULL;
    }
    for (int index = 0; index < LENGTH(prefixes); index++)
        if (!strncasecmp(name, prefixes[index], strlen(prefixes[index])))
            return name + strlen(prefixes[index]);
    return name;
}

/* The program may change its folder before the file is deleted on closing. */
static bool keep_path(file *self, const char *name) {
    char *folder = *name == '/' ? NULL : getcwd(NULL, 0);
    if (asprintf(&self->path, "%s%s%s", folder ? folder : "", folder ? "/" : "", name) < 0)
        self->path = NULL;
    free(folder);
    return self->path || fail(MPI_ERR_NO_MEM, "out of memory");
}

static bool open_descriptor(file *self, const char *name, bool creates, MPI_Offset *inode) {
    /* Without O_NONBLOCK, opening a pipe would wait for its other end. */
    int flags = O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    if (creates && self->mode & MPI_MODE_CREATE)
        flags |= O_CREAT | (self->mode & MPI_MODE_EXCL ? O_EXCL : 0);
    char hint[MPI_MAX_INFO_VAL + 1], *end = hint;
    mode_t permissions = 0666;
    if (get_hint(self->hints, "file_perm", hint) &&
        ((permissions = (mode_t)strtoul(hint, &end, 8)) > 07777 || *end || end == hint))
        return fail(MPI_ERR_INFO_VALUE, "file_perm must be octal, such as 0640, not \"%s\"", hint);
    /* Sieving reads, also to write. */
    self->descriptor = open(name, flags | (self->mode & MPI_MODE_RDONLY ? O_RDONLY : O_RDWR), permissions);
    self->readable = self->descriptor >= 0;
    if (!self->readable && errno == EACCES && self->mode & MPI_MODE_WRONLY)
        self->descriptor = open(name, flags | O_WRONLY, permissions);
    struct stat found;
    if (self->descriptor < 0 || fstat(self->descriptor, &found))
        return fail_on_path("open", name);
    if (S_ISDIR(found.st_mode)) {
        errno = EISDIR;
        return fail_on_path("open", name);
    }
    *inode = (MPI_Offset)found.st_ino;
    MPI_Offset size;
    if (!find_size(self, &size))
        return false;
    self->position = self->mode & MPI_MODE_APPEND ? size : 0;
    return true;
}

/* Returns its offset in this rank's heap, or -1. */
static MPI_Offset make_shared_position(file *self) {
    cr_heap *heap = self->comm->local.size > 1 ? cr_process_heap() : NULL;
    void *page = heap ? cr_heap_allocate(heap, sizeof(MPI_Offset)) : NULL;
    self->shared_position = page ? page : &self->unshared;
    if ((self->moved_shared = self->position))
        *self->shared_position = self->position;
    uint64_t offset;
    return page && cr_heap_find(heap, page, &offset) ? (MPI_Offset)offset : -1;
}

/* Rank 0 goes first, since it may create the file. */
static bool open_together(file *self, communicator *parent, const char *path, MPI_Info hints) {
    const char *name = "MPI_File_open";
    report *all = self->reports;
    bool valid = check_mode(self->mode) && (path = without_prefix(path)) && keep_path(self, path) &&
                 copy_info(hints, &self->hints);
    if (!gather_reports(parent, name, valid, (report){.values = {self->mode}}, all) ||
        !check_same(all, parent->local.size, "the mode"))
        return false;
    bool first = parent->rank == 0;
    MPI_Offset inode = 0;
    valid =
        (self->comm = duplicate_privately(parent)) && (!first || open_descriptor(self, path, true, &inode));
    report own = {.values = {first && valid ? make_shared_position(self) : -1}};
    if (!gather_reports(parent, name, valid, own, all))
        return false;
    if (!first && all->values[0] >= 0)
        self->shared_position = cr_peer_memory(parent->core.session, *world_ranks_of(parent, parent->local),
                                               (uint64_t)all->values[0], sizeof(MPI_Offset));
    valid = first || open_descriptor(self, path, false, &inode);
    return gather_reports(parent, name, valid, (report){.values = {inode}}, all) &&
           check_same(all, parent->local.size, "the file that they name, by its inode");
}

API int MPI_File_open(MPI_Comm comm, const char *path, int mode, MPI_Info hints, MPI_File *result) {
    *result = MPI_FILE_NULL;
    communicator *parent = find_intracomm(comm);
    file *self = parent ? object_new(FILE_KIND, sizeof *self + (size_t)parent->local.size * sizeof(report),
                                     destroy_file)
                        : NULL;
    if (!self)
        return RAISE(FILE_KIND);
    self->descriptor = -1;
    self->mode = mode;
    pthread_mutex_init(&self->range_lock, NULL);
    set_default_view(&self->view);
    inherit_errhandler(&self->head, &null_file);
    if (!open_together(self, parent, path, hints)) {
        release(self);
        return RAISE(FILE_KIND);
    }
    *result = file_handle(self->head.handle);
    return MPI_SUCCESS;
}

static bool remove_path(const char *path) {
    return !unlink(path) || fail_on_path("delete", path);
}

/* A network file system may report a failed write only now. */
static bool close_together(file *self, const char *name) {
    bool closed = !close(self->descriptor) || errno == EINTR || fail_on_path("close", self->path);
    self->descriptor = -1;
    return agree(self, name, closed) && (!(self->mode & MPI_MODE_DELETE_ON_CLOSE) ||
                                         agree(self, name, self->comm->rank || remove_path(self->path)));
}

API int MPI_File_close(MPI_File *place) {
    MPI_File handle = *place;
    file *self = find_file(handle);
    int code = FILE_RESULT(self && close_together(self, __func__));
    if (self)
        *place = MPI_FILE_NULL;
    release(self);
    return code;
}

API int MPI_File_delete(const char *path, MPI_Info hints) {
    return RESULT(FILE_KIND, check_hints(hints) && (path = without_prefix(path)) && remove_path(path));
}

static bool truncate_to(file *self, MPI_Offset size) {
    return !TEMP_FAILURE_RETRY(ftruncate(self->descriptor, size)) || fail_on_path("resize", self->path);
}

static bool allocate_up_to(file *self, MPI_Offset size) {
    while (size && (errno = posix_fallocate(self->descriptor, 0, size)))
        if (errno != EINTR)
            return fail_on_path("allocate space for", self->path);
    return true;
}

/* Rank 0 does it for all, between their earlier accesses and their later ones. */
static bool change_size(file *self, const char *name, MPI_Offset size, bool (*change)(file *, MPI_Offset)) {
    if (!self)
        return false;
    bool valid = check_writable(self) && check_seekable(self) &&
                 (size >= 0 || fail(MPI_ERR_ARG, "the size is negative: %lld", size));
    self->unsynced |= valid;
    return share_report(self, name, valid, (report){.values = {size}}) &&
           check_same(self->reports, self->comm->local.size, "the size") &&
           agree(self, name, self->comm->rank || change(self, size));
}

API int MPI_File_set_size(MPI_File handle, MPI_Offset size) {
    return FILE_RESULT(change_size(find_file(handle), __func__, size, truncate_to));
}

API int MPI_File_preallocate(MPI_File handle, MPI_Offset size) {
    return FILE_RESULT(change_size(find_file(handle), __func__, size, allocate_up_to));
}

API int MPI_File_get_size(MPI_File handle, MPI_Offset *size) {
    const file *self = find_file(handle);
    return FILE_RESULT(self && find_size(self, size));
}

/* One flush covers the writes of all ranks. A device may have nothing to flush to. */
static bool sync_together(file *self, const char *name) {
    if (!share_report(self, name, true, (report){.values = {atomic_exchange(&self->unsynced, false)}}))
        return false;
    bool needed = false;
    for (int rank = 0; rank < self->comm->local.size; rank++)
        needed |= self->reports[rank].values[0];
    return !needed || agree(self, name,
                            self->comm->rank || !TEMP_FAILURE_RETRY(fdatasync(self->descriptor)) ||
                                errno == EINVAL || fail_on_path("flush", self->path));
}

API int MPI_File_sync(MPI_File handle) {
    file *self = find_file(handle);
    return FILE_RESULT(self && sync_together(self, __func__));
}

API int MPI_File_set_atomicity(MPI_File handle, int flag) {
    file *self = find_file(handle);
    if (!self || !share_report(self, __func__, true, (report){.values = {flag != 0}}) ||
        !check_same(self->reports, self->comm->local.size, "the flag"))
        return RAISE(file_number(handle));
    self->atomic = flag;
    return MPI_SUCCESS;
}

API int MPI_File_get_atomicity(MPI_File handle, int *flag) {
    const file *self = find_file(handle);
    if (self)
        *flag = self->atomic;
    return FILE_RESULT(self);
}

API int MPI_File_get_amode(MPI_File handle, int *mode) {
    const file *self = find_file(handle);
    if (self)
        *mode = self->mode;
    return FILE_RESULT(self);
}

API int MPI_File_get_group(MPI_File handle, MPI_Group *result) {
    const file *self = find_file(handle);
    return FILE_RESULT(self && give_group_of(self->comm, self->comm->local, result));
}

API int MPI_File_set_info(MPI_File handle, MPI_Info hints) {
    const file *self = find_file(handle);
    return FILE_RESULT(self && merge_info(hints, self->hints));
}

API int MPI_File_get_info(MPI_File handle, MPI_Info *result) {
    const file *self = find_file(handle);
    return FILE_RESULT(self && copy_info(self->hints, result));
}
