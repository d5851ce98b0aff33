// The callbacks of MPICH's C++ binding, which reach the library through functions of MPICH's own.
#include <cassert>
#include <cstdio>
#include <mpi.h>

static int handled, values[2];
static void *deleted;

static void add(const void *from, void *to, int count, const MPI::Datatype &type) {
    assert(count == 1 && type == MPI::INT);
    *static_cast<int *>(to) += *static_cast<const int *>(from);
}

static int advance(const MPI::Comm &comm, int, void *, void *old, void *copy, bool &keep) {
    *static_cast<int **>(copy) = static_cast<int *>(old) + 1;
    keep = comm.Get_size() == 3;
    return MPI::SUCCESS;
}

static int note_deletion(MPI::Comm &, int, void *value, void *) {
    deleted = value;
    return MPI::SUCCESS;
}

static void note_error(MPI::Comm &, int *code, ...) {
    handled = *code;
}

int main() {
    MPI::Init();
    int rank = MPI::COMM_WORLD.Get_rank(), sum = 0;
    MPI::Op op;
    op.Init(add, true);
    MPI::COMM_WORLD.Allreduce(&rank, &sum, 1, MPI::INT, op);
    op.Free();
    assert(sum == 3);

    MPI::COMM_WORLD.Set_attr(MPI::Comm::Create_keyval(advance, note_deletion, nullptr), values);
    MPI::Intracomm copy = MPI::COMM_WORLD.Dup();
    copy.Set_errhandler(MPI::Comm::Create_errhandler(note_error));
    copy.Call_errhandler(MPI::ERR_TAG);
    copy.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        copy.Send(&rank, 1, MPI::INT, 9, 0);
        assert(false);
    } catch (MPI::Exception &error) {
        assert(error.Get_error_class() == MPI::ERR_RANK);
    }
    copy.Free();
    assert(handled == MPI::ERR_TAG && deleted == values + 1);
    MPI::Finalize();
    std::printf("rank %d passed\n", rank);
}
