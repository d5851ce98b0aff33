/* The COLLRT_* settings of a rank. docs/settings.md describes them. */
#ifndef COLLRT_SETTINGS_H
#define COLLRT_SETTINGS_H

#include "api/collrt.h"

typedef struct {
    cr_machine machine; /* as this rank sees it; the ranks agree on one when they join */
    const cr_kernels *kernels;
    const char *trace_folder; /* or NULL */
} cr_settings;

bool cr_read_settings(cr_settings *settings, const cr_placement *placement, cr_error *error);

#endif
