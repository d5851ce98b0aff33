! What differs between the Fortran and C bindings. It passes on MPICH too, on two ranks or more.
#ifdef USE_MODULE
#define BINDING use mpi; implicit none
#else
#define BINDING use header; implicit none
module header
  include 'mpif.h'
end module
#endif
#define REQUIRE(condition) if (.not. (condition)) call fail(__LINE__)

module cases
  BINDING
  integer :: rank, ranks, e, handled = 0
  integer(MPI_ADDRESS_KIND) :: deleted = 0
  integer(MPI_ADDRESS_KIND), parameter :: wide = 2_8**40
contains
  subroutine fail(line)
    integer :: line
    print *, 'rank', rank, 'failed in line', line
    call MPI_Abort(MPI_COMM_WORLD, 1, e)
  end subroutine

  subroutine keep_larger(from, to, count, type)
    integer :: count, type, from(count), to(count)
    REQUIRE(type == MPI_INTEGER)
    to = max(from, to)
  end subroutine

  subroutine sentinels
    integer :: op, type, graph, sources, targets
    integer, volatile :: x(2)
    integer(MPI_ADDRESS_KIND) :: address(1)
    logical :: weighted
    x = [rank + 1, -rank]
    call MPI_Op_create(keep_larger, .true., op, e)
    call MPI_Allreduce(MPI_IN_PLACE, x, 2, MPI_INTEGER, op, MPI_COMM_WORLD, e)
    REQUIRE(all(x == [ranks, 0]))
    x = rank + 7
    call MPI_Get_address(x, address(1), e)
    call MPI_Type_create_hindexed(1, [2], address, MPI_INTEGER, type, e)
    call MPI_Type_commit(type, e)
    call MPI_Bcast(MPI_BOTTOM, 1, type, 1, MPI_COMM_WORLD, e)
    REQUIRE(all(x == 8))
    REQUIRE(MPI_Aint_diff(MPI_Aint_add(address(1), wide), address(1)) == wide)
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [rank], MPI_UNWEIGHTED, 1, [rank], &
                                        MPI_UNWEIGHTED, MPI_INFO_NULL, .false., graph, e)
    call MPI_Dist_graph_neighbors_count(graph, sources, targets, weighted, e)
    REQUIRE(sources == 1 .and. .not. weighted)
  end subroutine

  subroutine indices_and_statuses
    integer :: requests(3), status(MPI_STATUS_SIZE), indices(3), which, count, previous
    integer, volatile :: got
    logical :: done
    previous = mod(rank + ranks - 1, ranks)
    requests = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, requests(3), e)
    call MPI_Send(rank, 1, MPI_INTEGER, mod(rank + 1, ranks), 5, MPI_COMM_WORLD, e)
    call MPI_Waitany(3, requests, which, status, e)
    REQUIRE(which == 3 .and. got == previous)
    REQUIRE(status(MPI_SOURCE) == previous .and. status(MPI_TAG) == 5)
    call MPI_Testany(3, requests, which, done, MPI_STATUS_IGNORE, e)
    REQUIRE(which == MPI_UNDEFINED .and. (done .eqv. .true.))
    call MPI_Irecv(got, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests(2), e)
    call MPI_Waitsome(3, requests, count, indices, MPI_STATUSES_IGNORE, e)
    REQUIRE(count == 1 .and. indices(1) == 2)
    REQUIRE(all(MPI_STATUS_IGNORE == 0) .and. all(MPI_STATUSES_IGNORE == 0))
  end subroutine

  subroutine strings
    character(MPI_MAX_OBJECT_NAME) :: name
    character(8) :: value
    integer :: info, length
    logical :: found
    call MPI_Comm_set_name(MPI_COMM_SELF, 'my own   ', e)
    name = repeat('?', len(name))
    call MPI_Comm_get_name(MPI_COMM_SELF, name, length, e)
    REQUIRE(name == 'my own' .and. length == 6)
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, ' colour ', '  dark red ', e)
    call MPI_Info_get(info, 'colour', 4, value, found, e)
    REQUIRE(found .and. value == 'dark')
    length = 8
    call MPI_Info_get_string(info, 'colour', length, value, found, e)
    REQUIRE(value == 'dark red' .and. length == 8)
    call MPI_Info_get(info, 'absent', 8, value, found, e)
    REQUIRE(.not. found .and. value == 'dark red')
  end subroutine

  subroutine add_state(comm, key, state, old, new, keep, code)
    integer :: comm, key, code
    integer(MPI_ADDRESS_KIND) :: state, old, new
    logical :: keep
    new = old + state
    keep = comm == MPI_COMM_WORLD
    code = MPI_SUCCESS
  end subroutine

  subroutine note_deletion(comm, key, value, state, code)
    integer :: comm, key, code
    integer(MPI_ADDRESS_KIND) :: value, state
    deleted = value
    code = MPI_SUCCESS
  end subroutine

  subroutine attributes
    integer :: key, old_key, copy, small, window, memory(3)
    integer(MPI_ADDRESS_KIND) :: value, state = 2
    logical :: found
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, e)
    REQUIRE(found .and. value >= 32767 .and. value <= huge(0))
    call MPI_Comm_create_keyval(add_state, note_deletion, key, state, e)
    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old_key, 0, e)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, wide, e)
    call MPI_Attr_put(MPI_COMM_WORLD, old_key, -3, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
    call MPI_Comm_get_attr(copy, key, value, found, e)
    REQUIRE(found .and. value == wide + 2)
    call MPI_Attr_get(copy, old_key, small, found, e)
    REQUIRE(found .and. small == -3)
    call MPI_Comm_free(copy, e)
    REQUIRE(deleted == wide + 2)
    call MPI_Win_create(memory, 12_8, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window, e)
    call MPI_Win_get_attr(window, MPI_WIN_SIZE, value, found, e)
    REQUIRE(found .and. value == 12)
    call MPI_Win_free(window, e)
  end subroutine

  subroutine note_error(handle, code)
    integer :: handle, code, ignored
    call MPI_Error_class(code, handled, ignored)
  end subroutine

  subroutine files_and_errors
    integer :: file, handler, got
    call MPI_File_open(MPI_COMM_WORLD, 'numbers  ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, e)
    call MPI_File_write_at_all(file, 4_8 * rank, rank + 10, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_close(file, e)
    REQUIRE(file == MPI_FILE_NULL)
    call MPI_Barrier(MPI_COMM_WORLD, e)
    call MPI_File_open(MPI_COMM_WORLD, 'numbers', MPI_MODE_RDONLY, MPI_INFO_NULL, file, e)
    call MPI_File_read_at(file, 4_8, got, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    REQUIRE(got == 11)
    call MPI_File_create_errhandler(note_error, handler, e)
    call MPI_File_set_errhandler(file, handler, e)
    call MPI_File_call_errhandler(file, MPI_ERR_IO, e)
    REQUIRE(handled == MPI_ERR_IO)
    call MPI_File_close(file, e)
    call MPI_Comm_create_errhandler(note_error, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, e)
    call MPI_Send(got, 1, MPI_INTEGER, 9, 0, MPI_COMM_SELF, e)
    REQUIRE(handled == MPI_ERR_RANK .and. e /= MPI_SUCCESS)
  end subroutine

  subroutine query(state, status, code)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: status(MPI_STATUS_SIZE), code
    status(MPI_TAG) = int(state)
    code = MPI_SUCCESS
  end subroutine

  subroutine release(state, code)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: code
    deleted = state
    code = MPI_SUCCESS
  end subroutine

  subroutine generalized_request
    integer :: request, status(MPI_STATUS_SIZE)
    integer(MPI_ADDRESS_KIND) :: state = 77
    call MPI_Grequest_start(query, release, release, state, request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    REQUIRE(status(MPI_TAG) == 77 .and. deleted == 77)
  end subroutine

  ! Each child sends the length of its last argument.
  subroutine spawn
    character(4096) :: commands(2)
    character(8) :: arguments(2, 3)
    integer :: children, lengths(2)
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    arguments(1, :) = [character(8) :: 'a', 'b c', '']
    arguments(2, :) = [character(8) :: 'defg', '', '']
    call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
                                 MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE, e)
    call MPI_Allgather(rank, 1, MPI_INTEGER, lengths, 1, MPI_INTEGER, children, e)
    REQUIRE(all(lengths == [3, 4]))
    call MPI_Comm_disconnect(children, e)
  end subroutine
end module

program main
  use cases
  implicit none
  integer :: parent, length, others(64)
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call MPI_Comm_get_parent(parent, e)
  if (parent /= MPI_COMM_NULL) then
    call get_command_argument(command_argument_count(), length=length)
    call MPI_Allgather(length, 1, MPI_INTEGER, others, 1, MPI_INTEGER, parent, e)
    call MPI_Comm_disconnect(parent, e)
  else
    call sentinels
    call indices_and_statuses
    call strings
    call attributes
    call files_and_errors
    call generalized_request
    call spawn
#ifdef USE_MODULE
    call MPI_Sizeof(1d0, length, e)
    REQUIRE(length == 8)
#endif
    REQUIRE(MPI_Wtick() > 0 .and. MPI_Wtick() < 1)
    print '(a, i0, a)', 'rank ', rank, ' passed'
  end if
  call MPI_Finalize(e)
end program
