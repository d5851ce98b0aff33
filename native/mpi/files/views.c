/* Views and data representations, and the offsets that a view's positions stand for (MPI 4.1, sections 14.3
 * and 14.5). */
#include "mpi/files/file.h"
#include "mpi/requests/transfer.h"

typedef __int128 wide;

void set_default_view(view *self) {
    datatype *byte = find_type(MPI_BYTE);
    *self = (view){.etype = byte, .filetype = byte, .layout = byte, .unit = 1, .representation = "native"};
}

void release_view(view *self) {
    release(self->etype);
    release(self->filetype);
}

static bool check_reach(wide offset) {
    return offset < OFFSET_LIMIT || fail(MPI_ERR_ARG, "the access lies beyond 2^62 bytes");
}

bool position_of(const view *self, MPI_Offset etypes, MPI_Offset *position) {
    if (etypes < 0)
        return fail(MPI_ERR_ARG, "the offset is negative: %lld", etypes);
    if (!check_reach((wide)etypes * self->unit))
        return false;
    *position = etypes * self->unit;
    return true;
}

MPI_Offset offset_at(const view *self, MPI_Offset position) {
    if (self->layout->contiguous)
        return self->displacement + self->layout->true_lower + position;
    cursor at;
    MPI_Aint offset = 0;
    open_cursor(&at, self->layout, (size_t)position, 1);
    next_run(&at, 1, &offset, &(size_t){0});
    return self->displacement + offset;
}

bool find_range(const view *self, MPI_Offset position, size_t bytes, MPI_Offset *low, MPI_Offset *high,
                bool *ascending) {
    const datatype *layout = self->layout;
    *low = *high = self->displacement;
    *ascending = true;
    if (!bytes || !layout->size)
        return true;
    if (!check_reach((wide)position + bytes))
        return false;
    MPI_Offset last = position + (MPI_Offset)bytes - 1;
    MPI_Count first_item = position / layout->size, last_item = last / layout->size;
    wide start = (wide)self->displacement + layout->true_lower,
         end = start + (wide)last_item * layout->extent + layout->true_extent;
    *ascending = is_ascending(layout, last_item - first_item + 1);
    if (!check_reach(end))
        return false;
    *low = *ascending ? offset_at(self, position) : (MPI_Offset)(start + first_item * layout->extent);
    *high = *ascending ? offset_at(self, last) + 1 : (MPI_Offset)end;
    return true;
}

/* Steps double and then halve, so the search costs the logarithm of its result. */
size_t bytes_before(const view *self, MPI_Offset position, size_t bytes, MPI_Offset offset) {
    size_t found = 0;
    bool growing = true;
    for (size_t step = 1; step; step = growing ? 2 * step : step / 2) {
        if (step <= bytes - found && offset_at(self, position + (MPI_Offset)(found + step - 1)) < offset)
            found += step;
        else
            growing = false;
    }
    return found;
}

/* The names that the program has registered. Their data is native. */
typedef struct representation {
    struct representation *next;
    char name[MPI_MAX_DATAREP_STRING];
} representation;

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(representation *) registered;

static bool is_known(const char *name) {
    const representation *item = registered;
    while (item && strcmp(item->name, name))
        item = item->next;
    return item || !strcasecmp(name, "native") || !strcasecmp(name, "internal") ||
           !strcasecmp(name, "external32");
}

static bool register_name(const char *name, bool converts, bool has_extents) {
    if (!name || !*name || strlen(name) >= MPI_MAX_DATAREP_STRING)
        return fail(MPI_ERR_ARG, "the name must have 1 to %d characters", MPI_MAX_DATAREP_STRING - 1);
    if (!has_extents)
        return fail(MPI_ERR_ARG, "the function for extents is null");
    if (converts)
        return fail(MPI_ERR_CONVERSION, "collrt's MPI library does not support conversion functions");
    pthread_mutex_lock(&registry_lock);
    representation *item = !is_known(name) || fail(MPI_ERR_DUP_DATAREP, "\"%s\" is already defined", name)
                               ? allocate(1, sizeof *item)
                               : NULL;
    if (item) {
        strcpy(item->name, name);
        item->next = registered;
        registered = item;
    }
    pthread_mutex_unlock(&registry_lock);
    return item;
}

#define REGISTER(suffix)                                                                                     \
    API int MPI_Register_datarep##suffix(const char *name, MPI_Datarep_conversion_function##suffix *read,    \
                                         MPI_Datarep_conversion_function##suffix *write,                     \
                                         MPI_Datarep_extent_function *extent, UNUSED void *state) {          \
        return RESULT(FILE_KIND, register_name(name, read || write, extent));                                \
    }
REGISTER()
REGISTER(_c)

static const datatype *in_file(const view *self, datatype *type) {
    return type && self->external ? external_layout(type) : type;
}

/* Takes no references. */
static bool check_view(const file *owner, view *self, MPI_Datatype etype, MPI_Datatype filetype,
                       const char *name) {
    if (!name || !is_known(name))
        return fail(MPI_ERR_UNSUPPORTED_DATAREP, "there is no data representation \"%s\"", name ? name : "");
    strcpy(self->representation, name);
    self->external = !strcasecmp(name, "external32");
    if (!(self->etype = find_type(etype)) || !(self->filetype = find_type(filetype)) ||
        !(self->layout = in_file(self, self->filetype)))
        return false;
    if (!self->etype->committed || !self->filetype->committed)
        return fail(MPI_ERR_TYPE, "the %s has not been committed",
                    self->etype->committed ? "filetype" : "etype");
    self->unit = self->external ? self->etype->external_size : self->etype->size;
    if (!self->unit || self->layout->size % self->unit)
        return fail(MPI_ERR_ARG, "a filetype of %lld bytes does not consist of etypes of %lld",
                    self->layout->size, self->unit);
    if (self->layout->size && (self->layout->true_lower < 0 || self->layout->extent < 0))
        return fail(MPI_ERR_TYPE, "the filetype has a negative displacement or extent");
    if (owner->mode & MPI_MODE_SEQUENTIAL)
        return self->displacement == MPI_DISPLACEMENT_CURRENT ||
               fail(MPI_ERR_ARG, "a file with MPI_MODE_SEQUENTIAL needs MPI_DISPLACEMENT_CURRENT");
    return (self->displacement >= 0 ||
            fail(MPI_ERR_ARG, "the displacement is negative: %lld", self->displacement)) &&
           check_reach(self->displacement);
}

static bool byte_offset(const view *self, MPI_Offset position, MPI_Offset *offset) {
    if (!find_range(self, position, 1, offset, &(MPI_Offset){0}, &(bool){0}))
        return false;
    if (self->layout->size)
        *offset = offset_at(self, position);
    return true;
}

/* Gives where the shared file pointer was. It takes a round only if some rank reported having moved it. */
static bool rewind_shared(file *self, const char *name, MPI_Offset *position) {
    bool moved = false;
    for (int rank = 0; rank < self->comm->local.size; rank++)
        moved |= self->reports[rank].values[0];
    *position = moved && self->comm->rank == 0 ? atomic_exchange(self->shared_position, 0) : 0;
    self->moved_shared = false;
    return !moved || broadcast_bytes(self->comm, name, position, sizeof *position, 0);
}

API int MPI_File_set_view(MPI_File handle, MPI_Offset displacement, MPI_Datatype etype, MPI_Datatype filetype,
                          const char *name, MPI_Info hints) {
    file *self = find_file(handle);
    view next = {.displacement = displacement};
    bool valid = self && check_view(self, &next, etype, filetype, name) && merge_info(hints, self->hints);
    MPI_Offset shared;
    if (!self || !share_report(self, __func__, valid, (report){.values = {self->moved_shared}}) ||
        !rewind_shared(self, __func__, &shared) ||
        (displacement == MPI_DISPLACEMENT_CURRENT && !byte_offset(&self->view, shared, &next.displacement)))
        return RAISE(file_number(handle));
    retain(next.etype);
    retain(next.filetype);
    release_view(&self->view);
    self->view = next;
    self->position = 0;
    return MPI_SUCCESS;
}

API int MPI_File_get_view(MPI_File handle, MPI_Offset *displacement, MPI_Datatype *etype,
                          MPI_Datatype *filetype, char *name) {
    const file *self = find_file(handle);
    if (!self)
        return RAISE(file_number(handle));
    *displacement = self->view.displacement;
    *etype = share_type(self->view.etype);
    *filetype = share_type(self->view.filetype);
    strcpy(name, self->view.representation);
    return MPI_SUCCESS;
}

API int MPI_File_get_byte_offset(MPI_File handle, MPI_Offset etypes, MPI_Offset *offset) {
    const file *self = find_file(handle);
    MPI_Offset position = 0;
    return FILE_RESULT(self && position_of(&self->view, etypes, &position) &&
                       byte_offset(&self->view, position, offset));
}

#define TYPE_EXTENT(suffix, Extent)                                                                          \
    API int MPI_File_get_type_extent##suffix(MPI_File handle, MPI_Datatype type, Extent *extent) {           \
        const file *self = find_file(handle);                                                                \
        const datatype *layout = self ? in_file(&self->view, find_type(type)) : NULL;                        \
        if (layout)                                                                                          \
            *extent = layout->extent;                                                                        \
        return FILE_RESULT(layout);                                                                          \
    }
TYPE_EXTENT(, MPI_Aint)
TYPE_EXTENT(_c, MPI_Count)
