/* The individual and the shared file pointer (MPI 4.1, sections 14.4.3 and 14.4.4). */
#include "mpi/files/file.h"

static bool check_shared_position(const file *self) {
    return self->shared_position ||
           fail(MPI_ERR_UNSUPPORTED_OPERATION,
                "the shared file pointer is in rank 0's memory, which the system does not let this rank map");
}

bool advance_shared(file *self, size_t bytes, MPI_Offset *position) {
    if (!check_shared_position(self))
        return false;
    self->moved_shared = true;
    *position = atomic_fetch_add(self->shared_position, (MPI_Offset)bytes);
    return true;
}

/* In etypes: the first one that starts at or after the end of the file. */
static bool find_end(const file *self, MPI_Offset *etypes) {
    const view *seen = &self->view;
    MPI_Offset size, bytes;
    if (!find_size(self, &size))
        return false;
    MPI_Count items = size <= seen->displacement ? 0
                      : seen->layout->extent > 0 ? (size - seen->displacement) / seen->layout->extent + 1
                                                 : 1;
    if (__builtin_mul_overflow(items, seen->layout->size, &bytes))
        bytes = OFFSET_LIMIT;
    if (!find_range(seen, 0, (size_t)bytes, &(MPI_Offset){0}, &(MPI_Offset){0}, &(bool){0}))
        return false;
    *etypes = ((MPI_Offset)bytes_before(seen, 0, (size_t)bytes, size) + seen->unit - 1) / seen->unit;
    return true;
}

static bool seek(const file *self, _Atomic MPI_Offset *pointer, MPI_Offset etypes, int whence) {
    MPI_Offset base = whence == MPI_SEEK_CUR ? *pointer / self->view.unit : 0, position = 0;
    if (whence != MPI_SEEK_SET && whence != MPI_SEEK_CUR && whence != MPI_SEEK_END)
        return fail(MPI_ERR_ARG, "%d is not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END", whence);
    if (!check_seekable(self) || (whence == MPI_SEEK_END && !find_end(self, &base)) ||
        !position_of(&self->view, etypes < OFFSET_LIMIT ? base + etypes : etypes, &position))
        return false;
    *pointer = position;
    return true;
}

API int MPI_File_seek(MPI_File handle, MPI_Offset etypes, int whence) {
    file *self = find_file(handle);
    return FILE_RESULT(self && seek(self, &self->position, etypes, whence));
}

API int MPI_File_seek_shared(MPI_File handle, MPI_Offset etypes, int whence) {
    file *self = find_file(handle);
    if (self)
        self->moved_shared = true;
    return FILE_RESULT(
        self && share_report(self, __func__, true, (report){.values = {etypes, whence}}) &&
        check_same(self->reports, self->comm->local.size, "the offset or its origin") &&
        agree(self, __func__, self->comm->rank || seek(self, self->shared_position, etypes, whence)));
}

API int MPI_File_get_position(MPI_File handle, MPI_Offset *etypes) {
    const file *self = find_file(handle);
    if (self)
        *etypes = self->position / self->view.unit;
    return FILE_RESULT(self);
}

API int MPI_File_get_position_shared(MPI_File handle, MPI_Offset *etypes) {
    const file *self = find_file(handle);
    if (!self || !check_shared_position(self))
        return RAISE(file_number(handle));
    *etypes = *self->shared_position / self->view.unit;
    return MPI_SUCCESS;
}
