/* What launchers and collrt-status use of the core. None of it needs a session. */
#ifndef COLLRT_LAUNCHER_H
#define COLLRT_LAUNCHER_H

#include "api/board.h"
#include "api/fault_text.h"
#include "api/host.h"
#include "api/rendezvous.h"
#include "api/segment.h"
#include "api/wait_record.h"
#include "shm/files.h"

#endif
