#include "python/work/payloads.h"
#include "python/arrays/results.h"

static size_t join_column(struct exchange *self, int index) {
    const cr_exchange *core = &self->core;
    column *joined = &self->columns[index - self->first_joined];
    size_t bytes = joined->lead;
    for (const cr_payload *from = core->received; from < core->received + core->senders; from++)
        bytes += index < from->count ? from->segments[index].bytes : 0;
    if (!(joined->block = block_allocate(bytes)))
        return bytes + 1;
    char *at = joined->block + joined->lead;
    for (const cr_payload *from = core->received; from < core->received + core->senders; from++) {
        if (index >= from->count)
            continue;
        cr_segment *segment = &from->segments[index];
        if (index < from->eager)
            memcpy(at, segment->data, segment->bytes);
        segment->data = at;
        at += segment->bytes;
    }
    return 0;
}

size_t payloads_allocate(cr_exchange *core) {
    struct exchange *self = (struct exchange *)core;
    for (const cr_payload *from = core->received; from < core->received + core->senders; from++)
        for (int index = from->eager; index < from->count && index < self->first_joined; index++)
            if (!(from->segments[index].data = block_allocate(from->segments[index].bytes)))
                return from->segments[index].bytes + 1;
    size_t lacking = 0;
    for (int index = 0; index < self->column_count && !lacking; index++)
        lacking = join_column(self, self->first_joined + index);
    return lacking;
}

void payloads_relocate(struct exchange *self, const view *from, char *to) {
    cr_exchange *core = &self->core;
    for (const cr_payload *sent = core->sent; sent < core->sent + cr_exchange_payloads_sent(core); sent++)
        for (int index = 0; index < sent->count; index++)
            relocate(&sent->segments[index].data, from, to);
}

CR_NOINLINE void payloads_free(struct exchange *self) {
    const cr_exchange *core = &self->core;
    for (int sender = 0; core->received && sender < core->senders; sender++) {
        const cr_payload *from = &core->received[sender];
        for (int index = from->eager; index < from->count && index < self->first_joined; index++)
            block_free(from->segments[index].data);
    }
    for (int index = 0; index < self->column_count; index++) {
        block_free(self->columns[index].block);
        Py_XDECREF(self->columns[index].dtype);
    }
    cr_exchange_free(&self->core);
    Py_XDECREF(self->kept);
    Py_XDECREF(self->segment_room);
    PyMem_Free(self);
}
