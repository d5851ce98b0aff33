/* Small objects of builtin types, such as a task or a dict of metrics. marshal takes half of pickle's time
 * for them, but it would silently change others: an array becomes bytes, and a shared list becomes two. */
#include "python/objects/plain_objects.h"

#include <marshal.h>

#define MARSHAL_VERSION 2 /* the last without a table of references */
#define MOST_VALUES 128
#define MOST_LENGTH 2048 /* of all strings together */

typedef struct {
    Py_ssize_t values, length;
    int container_count;
    PyObject *containers[MOST_VALUES]; /* the lists and dicts */
} walk;

static bool is_first_visit(walk *seen, PyObject *container) {
    for (int index = 0; index < seen->container_count; index++)
        if (seen->containers[index] == container)
            return false;
    seen->containers[seen->container_count++] = container;
    return true;
}

static bool is_plain(walk *seen, PyObject *object) {
    if (++seen->values > MOST_VALUES)
        return false;
    int overflow;
    if (object == Py_None || PyBool_Check(object) || PyFloat_CheckExact(object))
        return true;
    if (PyLong_CheckExact(object))
        return PyLong_AsLongLongAndOverflow(object, &overflow), !overflow;
    if (PyUnicode_CheckExact(object) || PyBytes_CheckExact(object))
        return (seen->length += PyObject_Length(object)) <= MOST_LENGTH;
    if (PyTuple_CheckExact(object) || (PyList_CheckExact(object) && is_first_visit(seen, object))) {
        for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); index++)
            if (!is_plain(seen, PySequence_Fast_GET_ITEM(object, index)))
                return false;
        return true;
    }
    if (!PyDict_CheckExact(object) || !is_first_visit(seen, object))
        return false;
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, &value);)
        if (!is_plain(seen, key) || !is_plain(seen, value))
            return false;
    return true;
}

PyObject *marshal_if_plain(PyObject *object) {
    walk seen;
    seen.values = seen.length = seen.container_count = 0;
    return is_plain(&seen, object) ? PyMarshal_WriteObjectToString(object, MARSHAL_VERSION) : NULL;
}

PyObject *unmarshal(cr_segment stream) {
    return PyMarshal_ReadObjectFromString(stream.data, (Py_ssize_t)stream.bytes);
}
