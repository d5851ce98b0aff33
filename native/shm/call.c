#include "shm/call.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernels/kernels.h"

const char *const cr_kind_names[CR_KIND_COUNT] = {
    "nothing", "barrier",        "all_reduce",        "reduce",    "reduce_scatter",
    "scan",    "exclusive scan", "all_gather",        "broadcast", "gather",
    "scatter", "all_to_all",     "all_to_all_single", "send",      "recv",
};
const char *const cr_reduction_names[CR_REDUCTION_COUNT] = {"sum", "avg",  "prod", "min",
                                                            "max", "band", "bor",  "bxor"};

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...) {
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, CR_DESCRIPTION_BYTES - used, format, arguments);
    va_end(arguments);
}

static void append_array(char *text, const cr_call *call) {
    append(text, "%.*s (", CR_DTYPE_NAME_BYTES, call->dtype);
    for (int axis = 0; axis < call->axes && axis < CR_SHOWN_AXES; axis++) {
        append(text, "%s", axis ? ", " : "");
        if (axis == 0 && call->kind == CR_ALL_TO_ALL_SINGLE)
            append(text, "rows");
        else if (call->shape[axis] < 0)
            append(text, "*");
        else
            append(text, "%" PRId64, call->shape[axis]);
    }
    append(text, "%s)", call->axes == 1 ? "," : call->axes > CR_SHOWN_AXES ? ", ..." : "");
}

static void append_name(char *text, const cr_call *call) {
    for (const char *at = call->name; at < call->name + CR_NAME_BYTES && *at; at++) {
        if (*at == *CR_SHOW_ROOT)
            append(text, "%d", call->root);
        else if (*at == *CR_SHOW_REDUCTION)
            append(text, "%s", cr_reduction_names[call->reduction % CR_REDUCTION_COUNT]);
        else if (*at == *CR_SHOW_TAG)
            append(text, "%" PRId64, call->tag);
        else if (*at == *CR_SHOW_ARRAY)
            append_array(text, call);
        else
            append(text, "%c", *at);
    }
}

void cr_describe(const cr_call *call, char text[CR_DESCRIPTION_BYTES]) {
    cr_kind kind = call->kind < CR_KIND_COUNT ? call->kind : CR_NO_CALL;
    text[0] = '\0';
    append_name(text, call);
    if (call->is_template)
        return;
    if (!text[0])
        append(text, "%s", cr_kind_names[kind]);
    if (call->arrays)
        append(text, "_coalesced of %" PRIu32 " arrays, the first", call->arrays);
    if (call->dtype[0]) {
        append(text, " ");
        append_array(text, call);
    }
    if (call->uneven)
        append(text, " uneven");
    if (kind >= CR_ALL_REDUCE && kind <= CR_EXSCAN && call->reduction < CR_REDUCTION_COUNT)
        append(text, " %s", cr_reduction_names[call->reduction % CR_REDUCTION_COUNT]);
    if (kind == CR_REDUCE || kind == CR_GATHER || kind == CR_SEND)
        append(text, " dst=%d", call->root);
    if (kind == CR_RECV && call->root == CR_ANY_RANK)
        append(text, " src=any");
    else if (kind == CR_BROADCAST || kind == CR_SCATTER || kind == CR_RECV)
        append(text, " src=%d", call->root);
    if (kind == CR_RECV && call->tag == CR_SHOWN_ANY_TAG)
        append(text, " tag=any");
    else if (kind == CR_SEND || kind == CR_RECV)
        append(text, " tag=%" PRId64, call->tag);
}
