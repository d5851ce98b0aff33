/* The interface between a checked call and a back end. collrt/_backends/interface.py is the half that opens
 * and closes groups.
 *
 * A back end gets a Work whose op is fully planned, moves the data, and ends the op. All else about a call
 * (its checks, handle, futures and lifetime) is common. Functions that return false have raised. */
#ifndef COLLRT_PYTHON_BACKENDS_INTERFACE_H
#define COLLRT_PYTHON_BACKENDS_INTERFACE_H

#include "python/numpy.h"

typedef struct Group Group;
typedef struct Work Work;
typedef struct backend backend;

struct backend {
    /* Raises if the group can take no call. */
    bool (*check)(Group *group);
    /* Starts the call, and may end it. Without `async`, the caller waits next. */
    bool (*submit)(Work *work, bool async);
    /* Returns once the call has ended or the deadline has passed. */
    bool (*wait)(Work *work, uint64_t deadline);
    /* Advances the call if that needs no waiting. */
    bool (*poll)(Work *work);
    /* Lets a call that nobody waits for go on in the background. */
    bool (*hand_over)(Work *work, bool urgent);
    /* Breaks the group for all members, in `call` unless another is pending. Keeps a raised exception. */
    void (*abort)(Group *group, const cr_call *call);
    /* Withdraws a pending receive if it has matched nothing, and sets `op.message.cancelled`. */
    bool (*cancel)(Work *work);

    /* The rest is optional. */
    /* After submitting a call with a borrowed input: runs it to its end, or calls work_snapshot_input. */
    void (*run_or_detach)(Work *work);
    /* As `wait`, until one of these calls of one world has ended. */
    bool (*wait_any)(Work *const *works, size_t count, uint64_t deadline);
    /* Runs a probe to its end without waiting. */
    bool (*probe_now)(Work *work);
    bool (*peers_may_read)(const Work *work); /* the arrays of a call that has ended */
    bool packs_strided_inputs;                /* it takes spans with `strided` set */
    /* It has no peers. What a rank sends comes back to it, and other outputs stay as they are. */
    bool echoes;
};

extern const backend shm_backend, fake_backend, python_backend, refusing_backend;

/* Calls a back end's function, and shared memory's directly: a guest or hardened kernel may turn off the
 * prediction of indirect calls. */
#define BACKEND_CALL(backend, function, ...)                                                                 \
    ((backend) == &shm_backend ? shm_backend.function(__VA_ARGS__) : (backend)->function(__VA_ARGS__))

#endif
