/* What the library exports: the functions of mpi.h, and a few for the bindings of C++ and Fortran. */
#ifndef COLLRT_MPI_EXPORTS_H
#define COLLRT_MPI_EXPORTS_H

#include <mpi.h> /* generated from abi.h and bindings/functions.txt */

#define API __attribute__((visibility("default")))
/* Exports a function under a second name too. */
#define ALIAS(name, function) API __typeof__(function) name __attribute__((alias(#function)))
#define UNUSED __attribute__((unused))

/* A proxy calls an attribute's callback that is written in another language. MPICH's libmpicxx fixes these
 * parameters. `form` is always 0, which says that the value is passed as it is. */
typedef int copy_proxy(MPI_Comm_copy_attr_function *function, int handle, int key, void *state, int form,
                       void *in, void **out, int *keep);
typedef int delete_proxy(MPI_Comm_delete_attr_function *function, int handle, int key, int form, void *value,
                         void *state);
void MPII_Keyval_set_proxy(int key, copy_proxy *copy, delete_proxy *delete);

/* Fortran's attributes are integers, to which C gets a pointer. These take a handle of any kind. */
void MPII_Keyval_set_integer(int key);
int MPII_Attr_set_integer(int handle, int key, MPI_Aint value);
int MPII_Attr_get_integer(int handle, int key, MPI_Aint *value, int *found);

#endif
